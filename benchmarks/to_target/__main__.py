"""The steps and the time that `learn` and mlagents-learn take to reach a score.

    python benchmarks/to_target [TASK ...]

It needs MLAGENTS_PYTHON, a network namespace with only loopback, and an idle machine. The runs of
mlagents-learn take hours, so they are kept in mlagents.jsonl, and only its time for a step is
measured again. Any run that the file lacks is made, which needs a folder MLAGENTS_CONFIGS of
Unity's trainer configs, such as ppo_3DBall.yaml. The exit status is 1 if a goal is missed.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from tasks import BUDGET, TASKS
from trials import Results, Trial, run

SEEDS = range(100, 105)  # the settings were tuned on seeds below 10
STEP_SECONDS = 0.01
OFFICIAL_BUDGET = 250_000  # stopping mlagents-learn early can only flatter it, and saves hours
TIMED_STEPS = 55_000  # five of its updates
THEIRS = Results(Path(__file__).with_name("mlagents.jsonl"))


class Arrival(NamedTuple):
    """A run that never arrives counts as arriving at the end of its budget."""

    steps: int
    seconds: float
    has_arrived: bool


class Ratios(NamedTuple):
    """How many times as much mlagents-learn needs."""

    steps: float
    steps_with_official_files: float
    seconds: float


GOALS = Ratios(10, 3, 10)


def arrival_in(events: dict[str, dict[str, float]], task: str) -> Arrival:
    """If the game was quicker than STEP_SECONDS a step, the difference is added."""
    event = events.get("arrived") or events["spent"]
    playing = max(event["busy"], STEP_SECONDS * event["steps"] / TASKS[task].agents)
    return Arrival(int(event["steps"]), event["waited"] + playing, "arrived" in events)


def ours(task: str, seed: int) -> Arrival:
    return arrival_in(run(Trial(task, seed, "ours", BUDGET, step_seconds=STEP_SECONDS)), task)


def theirs(task: str, seed: int) -> Arrival:
    stored = arrival_in(THEIRS.of(Trial(task, seed, "theirs", BUDGET)), task)
    return stored._replace(seconds=stored.steps * _their_seconds_a_step(task))


@cache
def _their_seconds_a_step(task: str) -> float:
    """On this machine, which need not be as fast as the one that made the stored runs."""
    timed = arrival_in(run(Trial(task, SEEDS[0], "theirs", TIMED_STEPS), until=["spent"]), task)
    return timed.seconds / timed.steps


def theirs_with_official_files(task: str, seed: int) -> Arrival:
    """The better one on this very seed. SAC is slow, so it goes on only if it won the first."""
    has_a_chance = seed == SEEDS[0] or _sac_if_sooner(task, SEEDS[0])
    sac = _sac_if_sooner(task, seed) if has_a_chance else None
    return sac or _official(task, seed, "ppo", OFFICIAL_BUDGET)


def _sac_if_sooner(task: str, seed: int) -> Arrival | None:
    to_beat = min(_official(task, seed, "ppo", OFFICIAL_BUDGET).steps, OFFICIAL_BUDGET)
    sac = _official(task, seed, "sac", to_beat)
    return sac if sac.has_arrived and sac.steps < to_beat else None


def _official(task: str, seed: int, trainer_type: str, budget: int) -> Arrival:
    return arrival_in(THEIRS.of(Trial(task, seed, "theirs", budget, trainer_type)), task)


def cell(runs: Sequence[Arrival], measure: str) -> str:
    bound = "" if all(each.has_arrived for each in runs) else "> "
    return f"{bound}{mean_of(runs, measure):,.0f}"


def mean_of(runs: Iterable[Arrival], measure: str) -> float:
    return geometric_mean(getattr(each, measure) for each in runs)


def compare(task: str) -> Ratios:
    """Prints the task's row."""
    sides = (ours, theirs, theirs_with_official_files)
    mine, plain, official = ([side(task, seed) for seed in SEEDS] for side in sides)
    steps = mean_of(mine, "steps")
    ratios = Ratios(
        mean_of(plain, "steps") / steps,
        mean_of(official, "steps") / steps,
        mean_of(plain, "seconds") / mean_of(mine, "seconds"),
    )
    cells = [
        task + " (held back)" * TASKS[task].is_held_back,
        *(cell(runs, "steps") for runs in (mine, plain, official)),
        *(cell(runs, "seconds") for runs in (mine, plain)),
        *(f"{ratio:.1f}" for ratio in ratios),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    print(f"{task}, by seed: {mine}", file=sys.stderr)
    return ratios


def summarise(label: str, ratios: Sequence[Ratios]) -> bool:
    means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
    print(f"| {label} |{' |' * 5} {' | '.join(f'{mean:.1f}' for mean in means)} |")
    return all(mean >= goal for mean, goal in zip(means, GOALS, strict=True))


def main(names: list[str]) -> int:
    if unknown := set(names) - set(TASKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(TASKS)}")
    columns = ["Task", "Our steps", "Theirs", "Theirs, official file", "Our seconds", "Theirs"]
    columns += ["Steps ratio", "With the official file", "Time ratio"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    ratios = {task: compare(task) for task in names or TASKS}
    is_met = summarise("All", list(ratios.values()))
    if held_back := [ratios[task] for task in ratios if TASKS[task].is_held_back]:
        is_met &= summarise("Held back", held_back)
    return 0 if is_met and all(each.steps >= 1 for each in ratios.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
