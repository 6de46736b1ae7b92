"""Runs grouped by their settings, and the groups of each task ranked."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple, TypeVar

from rl_pipeline.config.errors import UntrustedRunError, UserError
from rl_pipeline.config.meaning import settings_of, task_of
from rl_pipeline.config.names import SWITCHES
from rl_pipeline.config.nested import differing
from rl_pipeline.config.policies import PAST_SELVES, as_run_key
from rl_pipeline.sweeps import statistics
from rl_pipeline.sweeps.finding import Findings
from rl_pipeline.sweeps.plan import label_of, shown
from rl_pipeline.sweeps.results import Result
from rl_pipeline.sweeps.statistics import Contender, Verdict
from rl_pipeline.sweeps.tournament import Rules, Tournament, play_tournament

Item = TypeVar("Item")
TARGET_SHARE = 0.9  # of the way from the lowest score seen to the best group's score


@dataclass
class Group:
    """Runs that differ only in their seeds."""

    runs: list[Result]  # one for each seed
    settings: dict[str, Any]  # those in which the groups differ
    name: str

    @property
    def scored(self) -> dict[int, float]:
        return {run.seed: run.score for run in self.runs if run.score is not None}

    @property
    def scores(self) -> list[float]:
        return list(self.scored.values())

    @property
    def score(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def diverged(self) -> int:
        return sum(bool(run.summary.get("diverged")) for run in self.runs)

    def to_dict(self, target: float | None) -> dict[str, Any]:
        counts = Counter(run.status for run in self.runs)
        reached = [first for run in self.runs if (first := _first_to_reach(run, target))]
        steps = median(steps for steps, _ in reached) if reached else None
        seconds = median(seconds for _, seconds in reached) if reached else None
        return {
            "name": self.name,
            "settings": self.settings,
            "seeds": list(self.scored),
            "scores": self.scores,
            "score": self.score,
            "interval": statistics.t_interval(self.scores),
            "interquartile_mean": statistics.interquartile_mean(self.scores),
            **{status: counts[status] for status in ("failed", "pruned", "unfinished")},
            "diverged": self.diverged,
            "reached_target": len(reached),
            "steps_to_target": steps,
            "seconds_to_target": seconds,
            "runs": [run.location for run in self.runs],
            **self._standing(),
            **self._policies(),
        }

    def _standing(self) -> dict[str, float]:
        standings = [run.standing for run in self.runs if run.standing and "rating" in run.standing]
        keys = ("rating", "win_rate") if standings else ()
        return {key: fmean(each[key] for each in standings) for key in keys}

    def _policies(self) -> dict[str, Any]:
        scores: dict[str, list[float]] = defaultdict(list)
        for run in self.runs:
            for name, score in run.policy_scores.items():
                scores[name] += [] if score is None else [score]
        means = {name: {"score": fmean(each) if each else None} for name, each in scores.items()}
        return {"policies": means} if len(means) > 1 else {}


@dataclass
class Ranking:
    """One task's groups, best first."""

    task: str
    groups: list[Group]
    trials: list[Result]
    target: float | None
    verdict: Verdict
    notes: list[str]
    tournament: Tournament | None = None

    def standings(self) -> list[dict[str, Any]]:
        """Of each run that played in the tournament, best first."""
        played = [
            {"name": group.name, "seed": run.seed} | run.standing
            for group in self.groups
            for run in group.runs
            if run.standing and "rating" in run.standing
        ]
        return sorted(played, key=lambda each: -each["rating"])

    @property
    def best_run(self) -> Result | None:
        scored = [run for run in self.groups[0].runs if run.score is not None]
        return max(scored, key=lambda run: run.score or 0, default=None)

    def rows(self) -> list[dict[str, Any]]:
        return [{"task": self.task} | group.to_dict(self.target) for group in self.groups]


@dataclass
class Comparison:
    """A ranking for each task, with notes on the runs that were left out."""

    rankings: list[Ranking]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """`winner` is null where there are several tasks: each has its own, under `tasks`."""
        groups: list[dict[str, Any]] = []
        tasks: list[dict[str, Any]] = []
        for ranking in self.rankings:
            winner, reason = ranking.verdict
            tasks.append({"task": ranking.task, "target": ranking.target, "verdict": reason})
            tasks[-1]["winner"] = None if winner is None else len(groups) + winner
            if ranking.tournament is not None:
                tasks[-1] |= {"ratings": ranking.standings(), "pairs": ranking.tournament.pairs()}
            groups += ranking.rows()
        notes = self.notes + [note for ranking in self.rankings for note in ranking.notes]
        winner = tasks[0]["winner"] if len(tasks) == 1 else None
        return {"groups": groups, "winner": winner, "tasks": tasks, "notes": notes}


class Task(NamedTuple):
    """The runs whose scores can be compared."""

    name: str
    runs: list[Result]
    trials: list[Result]


def compare(
    findings: Findings, target: float | None = None, rules: Rules | None = None
) -> Comparison:
    rankings = [_rank(*task, target, rules or Rules()) for task in tasks_in(findings)]
    apart = ["These are different tasks, so each is ranked by itself."] * (len(rankings) > 1)
    return Comparison(rankings, findings.notes + apart)


def tasks_in(findings: Findings) -> list[Task]:
    by_task = _alike(findings.runs, lambda run: task_of(run.identity))
    definitions = [task_of(runs[0].identity) for runs in by_task]
    tasks = []
    for definition, runs in zip(definitions, by_task, strict=True):
        trials = [trial for trial in findings.trials if task_of(trial.identity) == definition]
        tasks.append(Task(_task_name(runs[0], definition, definitions), runs, trials))
    return tasks


def groups_of(runs: Sequence[Result]) -> list[Group]:
    """One task's runs, by their settings."""
    piles = [_one_for_each_seed(pile) for pile in _alike(runs, lambda r: settings_of(r.identity))]
    firsts = [pile[0] for pile in piles]
    everything = [run.options | settings_of(run.identity) for run in firsts]
    keys = differing(everything)
    return [
        Group(pile, {key: full[key] for key in keys if key in full}, label_of(few) or "as it is")
        for pile, full, few in zip(piles, everything, telling_settings(firsts), strict=True)
    ]


def telling_settings(runs: Sequence[Result]) -> list[dict[str, Any]]:
    """For each run, what sets it apart: its options, and keys that do not follow from them."""
    settings = [_with_switches(settings_of(run.identity)) for run in runs]
    pairs = list(zip(map(_options_of, runs), settings, strict=True))
    keys = differing([options for options, _ in pairs])
    for same_options in _alike(pairs, lambda pair: pair[0]):
        keys += _telling_keys([each for _, each in same_options])
    merged = [options | each for options, each in pairs]
    return [{key: each[key] for key in keys if key in each} for each in merged]


def _switch_over(key: str) -> str | None:
    """The optional section, such as reward.rnd, that a key lies in."""
    section = key.rpartition(".")[0]
    return section if as_run_key(section) in SWITCHES else None


def _with_switches(settings: dict[str, Any]) -> dict[str, Any]:
    return dict.fromkeys(filter(None, map(_switch_over, settings)), True) | settings


def _telling_keys(many: list[dict[str, Any]]) -> list[str]:
    """Those that differ. A key of an optional section counts only among the runs that have it."""
    return [
        key
        for key in differing(many)
        if not _switch_over(key) or differing([{key: each[key]} for each in many if key in each])
    ]


def _options_of(run: Result) -> dict[str, str]:
    """The algorithm that one policy has for itself counts as an option too."""
    return run.options | {
        f"policies.{name}.algo": own["algo"]["_target_"].rpartition(".")[2]
        for name, own in run.config["policies"].items()
        if "_target_" in own.get("algo", {})
    }


def _alike(items: Iterable[Item], by: Callable[[Item], Any]) -> list[list[Item]]:
    piles = defaultdict(list)
    for item in items:
        piles[json.dumps(by(item), sort_keys=True)].append(item)
    return list(piles.values())


def _task_name(run: Result, task: dict[str, Any], tasks: list[dict[str, Any]]) -> str:
    def kind(each: Mapping[str, Any]) -> Any:
        return each.get("env.env_id") or each["env._target_"]

    keys = differing([other for other in tasks if kind(other) == kind(task)])
    name = task.get("env.env_id") or run.options.get("env") or kind(task)
    if task.get("env.executable"):
        name = f"{name} {Path(task['env.executable']).stem}"
    return " ".join(filter(None, [name, label_of({key: task[key] for key in keys if key in task})]))


def _rank(
    task: str, runs: list[Result], trials: list[Result], target: float | None, rules: Rules
) -> Ranking:
    groups = groups_of(runs)
    counted = [run for group in groups for run in group.runs]
    notes: list[str] = []
    tournament = None
    if any(run.is_competitive for run in runs):
        tournament = _play(counted, rules, notes)
    groups.sort(key=lambda group: (group.score is None, -(group.score or 0)))
    verdict = statistics.judge([Contender(g.name, g.scores, g.diverged) for g in groups])

    if repeats := len(runs) - len(counted):
        notes.append(f"{repeats} runs repeat another's settings and seed, and are not counted.")
        if not all(map(_start_of, runs)):
            notes.append("Some runs do not say when they started, so a repeat may not be the last.")
    if len(budgets := sorted({run.config["max_env_step"] for run in runs})) > 1:
        notes.append(f"The budgets are unequal: max_env_step is {', '.join(map(shown, budgets))}.")
    if len({run.config["eval"]["max_episode_steps"] for run in runs}) > 1:
        notes.append("The evaluations are unequal: eval.max_episode_steps differs.")
    if failed := sum(run.status == "failed" for run in groups[0].runs):
        notes.append(f"{failed} of the leader's seeds failed, and its score leaves them out.")
    if trials:
        counts = Counter(trial.status for trial in trials)
        ends = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        notes.append(f"These are the best of {len(trials)} trials ({ends}), on fresh seeds.")
    if target is None and tournament is None:  # whose scores are not those of the curves
        target = _usual_target(groups)
    return Ranking(task, groups, trials, target, verdict, notes, tournament)


def _play(runs: list[Result], rules: Rules, notes: list[str]) -> Tournament | None:
    """Give each finished run its standing. In a competitive game, a mean score is never ranked."""
    finished = [run for run in runs if run.status == "finished"]
    if len(finished) < 2:
        return None
    try:
        tournament = play_tournament(finished, rules)
    except UserError as error:
        advice = " If you trust them, add --trust." * isinstance(error, UntrustedRunError)
        notes.append(f"The runs could not be played against each other. {error}{advice}")
        notes.append("A score here is a mean result against eval.opponents, where there is one.")
        for run in finished:
            met = run.summary["eval"].get("opponents")
            is_fixed = met and PAST_SELVES not in met
            run.standing = {"score": run.score if is_fixed else None}
        return None
    for run, standing in zip(finished, tournament.standings(), strict=True):
        run.standing = standing
    notes.append("A score is a run's mean result against the others: 1 for a win, 0.5 for a draw.")
    return tournament


def _one_for_each_seed(runs: list[Result]) -> list[Result]:
    """The latest that has a score: never the highest, which would reward trying a seed twice."""
    runs = sorted(runs, key=_recency)
    return sorted({run.seed: run for run in runs}.values(), key=lambda run: run.seed)


def _recency(run: Result) -> tuple[Any, ...]:
    """From what its files say, since copying them changes their times and their order."""
    origin = run.origin
    identifier = origin.id if "id" in origin.model_fields_set else ""
    steps = run.summary.get("env_steps") or 0
    summary = json.dumps(run.summary, sort_keys=True)
    digest = hashlib.sha256(summary.encode()).hexdigest()
    return run.score is not None, _start_of(run), steps, identifier, digest


def _start_of(run: Result) -> str:
    """The first runs did not note it, but a default folder's name has it. Empty if unknown."""
    if run.origin.started_at:
        return run.origin.started_at
    dates = re.findall(r"(\d{4}-\d\d-\d\d)_(\d\d)-(\d\d)-(\d\d)", run.location)
    return "{}T{}:{}:{}".format(*dates[-1]) if dates else ""


def _usual_target(groups: list[Group]) -> float | None:
    best = groups[0].score
    runs = [run for group in groups for run in group.runs]
    stops = {None if run.is_rescored else run.config["env"]["stop_value"] for run in runs}
    if len(stops) == 1 and None not in stops:
        return stops.pop()
    if best is None:
        return None
    keys = ("eval/score_mean", "episode/score_mean")
    seen = [score for run in runs for key in keys for _, score in run.series("env_steps", key)]
    lowest = min([best, *seen])
    return lowest + TARGET_SHARE * (best - lowest)


def _first_to_reach(run: Result, target: float | None) -> tuple[int, float] | None:
    """The steps and seconds of the first evaluation that did."""
    for row in run.rows if target is not None else ():
        if row.get("eval/score_mean") is not None and row["eval/score_mean"] >= target:
            return row["env_steps"], row["time/elapsed"]
    return None
