"""The records behind the findings, against hand-worked numbers, and the rules at their limits."""

import math

import numpy as np
import pytest
from flawed_envs import FLAWS
from helpers import REPOSITORY, compose, probe, training_for, vector_spec

from rl_pipeline import PartSpec
from rl_pipeline.config.check_schema import FINDING_KINDS
from rl_pipeline.diagnosis.description import _frames
from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, listed, number
from rl_pipeline.diagnosis.history import SCORE, standing_of
from rl_pipeline.diagnosis.influence import measure_influence
from rl_pipeline.diagnosis.monitor import Monitor
from rl_pipeline.diagnosis.play import PlayRecord, Steps
from rl_pipeline.diagnosis.rules import RULES, new_findings
from rl_pipeline.diagnosis.sensors import SensorRecord
from rl_pipeline.diagnosis.trend import Trend
from rl_pipeline.training.collector import Collected


def test_every_kind_has_a_rule_a_planted_flaw_and_a_row_in_the_docs():
    page = (REPOSITORY / "docs" / "findings.md").read_text("utf-8")
    assert {rule.__name__ for rule in RULES} == set(FINDING_KINDS)
    assert {flaw.kind for flaw in FLAWS.values()} == set(FINDING_KINDS)
    places = [page.index(f"| `{kind}` |") for kind in FINDING_KINDS]
    assert places == sorted(places)


def monitored(*words):
    with training_for(compose("eval.every_env_steps=0", "env.evaluator_env_num=0", *words)) as run:
        monitor = Monitor(run.trainer.first)
        run.trainer.first.callbacks.append(monitor)
        run.trainer.run()
    return monitor


def test_a_review_does_not_repeat_the_regressions_on_the_same_steps(monkeypatch):
    monitor = monitored(*probe("Signal"), "max_env_step=4096", "algo.learn.epoch_per_collect=1")
    seen = []
    rules = "rl_pipeline.diagnosis.monitor.new_findings"
    monkeypatch.setattr(rules, lambda evidence, known: seen.append(evidence.influence) or [])
    for _ in range(2):
        monitor.review(is_final=False)
    monitor.add_play(Collected(monitor.trainee.feed.rollout))
    monitor.review(is_final=False)
    assert seen[0] is seen[1]
    assert [each.steps for each in seen] == [4096, 4096, 6144]


@pytest.mark.parametrize("ending", ["", "time_limit_is_done", "ignore_done"])
@pytest.mark.parametrize("is_cut_off", [False, True])
def test_episodes_are_followed_across_rollouts_however_they_are_bootstrapped(ending, is_cut_off):
    length = "env.max_episode_steps=5" if is_cut_off else "env.kwargs.length=5"
    words = [length, "env.kwargs.reward=2", *[f"algo.learn.{ending}=true"] * bool(ending)]
    sizes = ["env.collector_env_num=2", "algo.collect.n_sample=6", "max_env_step=24"]
    monitor = monitored(*probe("Constant"), *words, *sizes)
    play = monitor.play
    steps = play.first
    assert steps.age[steps.agent == 1].tolist() == [1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 1, 2]
    assert steps.episodes.total.tolist() == [10] * 4
    assert (play.steps, play.episodes, play.terminations) == (24, 4, 0 if is_cut_off else 4)
    assert (play.usual_reward, play.better_rewards, play.worse_rewards) == (2, 0, 0)
    assert [row["env_steps"] for row in monitor.history.rows] == [6, 12, 18, 24]
    assert [row.get("episode_reward/count") for row in monitor.history.rows] == [None, 2, None, 2]


def test_a_step_is_paired_only_with_the_next_of_its_own_episode():
    agent, age = np.array([[0, 1, 0, 1, 0, 1], [7, 1, 1, 2, 2, 3]])
    place = np.arange(6)
    before, after = Steps(agent, place, age, *[place] * 5).pairs()
    assert (before.reward.tolist(), after.reward.tolist()) == ([2, 1, 3], [4, 3, 5])


def test_the_records_stay_small_in_a_long_run(monkeypatch):
    monkeypatch.setattr("rl_pipeline.diagnosis.play.WINDOW", 100)
    words = ["algo=a2c", "algo.collect.n_sample=8", "max_env_step=2400"]
    monitor = monitored(*probe("Constant"), *words)
    assert (monitor.play.first.size, monitor.play.latest.size) == (104, 104)
    assert monitor.play.latest.age.max() == 300
    assert len(monitor.history.rows) < 90  # of 300 updates
    assert sum(row["updates"] for row in monitor.history.rows) == 300


def row(mean, std=0.0, count=50, prefix=SCORE):
    figures = {"count": count, "score_mean": mean, "score_std": std, "score_max": mean + std}
    return {f"{prefix}{name}": value for name, value in figures.items()}


def history(*columns):
    """Each column has a dict for each row, and the rows are 2,000 steps apart."""
    return [
        {"env_steps": 2000 * (index + 1), **{k: v for part in parts for k, v in part.items()}}
        for index, parts in enumerate(zip(*columns, strict=True))
    ]


def test_pooled_rows_equal_their_episodes():
    few, many = np.array([1.0, 3.0]), np.array([2.0, 4.0, 9.0])
    rows = history([row(each.mean(), each.std(), len(each)) for each in (few, many)])
    standing = standing_of(rows, SCORE)
    assert standing.episodes == 5
    assert standing.mean == pytest.approx(3.8)
    assert standing.std == pytest.approx(np.std([1, 3, 2, 4, 9]))
    # The rows differ by more than their episodes' spread explains: (2 x 1.8² + 3 x 1.2²) / 5.
    assert standing.error == pytest.approx(math.sqrt(2.16))


def test_noise_seldom_passes_for_learning_and_a_real_gain_does():
    random = np.random.default_rng(0)

    def is_up(gain):
        scores = random.normal(np.linspace(0, gain, 20)[:, np.newaxis], 1, (20, 50))
        return Trend.of(history([row(each.mean(), each.std()) for each in scores]), SCORE).is_up

    assert sum(is_up(0) for _ in range(200)) <= 2
    assert sum(is_up(1) for _ in range(50)) == 50


def test_a_trend_waits_for_two_waves_of_episodes():
    rows = history([row(1) | {"steps": 2000, "env_calls": 10}] * 15)  # of 200 agents
    assert Trend.of(rows, SCORE) is None
    assert Trend.of([*rows, rows[-1]], SCORE).start.episodes == 400


def influence_in(rule, seed=0, size=6000):
    """`rule(seen, push, noise)` gives each step's reward. The agent's pushes move what it sees."""
    random = np.random.default_rng(seed)
    age = np.arange(size) % 10 + 1
    push, noise = random.uniform(-1, 1, (2, size))
    seen = random.normal(size=(size, 3))
    seen[1:, 2] = 0.3 * seen[1:, 2] + push[:-1]
    reward = np.float32(rule(seen, push, noise))
    nothing = np.zeros((size, 0), int)
    columns = (np.float32(age), reward, age == 10, age < 0, np.float32(push)[:, None], nothing)
    return measure_influence(
        Steps(np.zeros(size, int), reward, *columns), np.float32(seen), (), 0.9
    )


@pytest.mark.parametrize(
    ("rule", "has_signal", "needs_memory"),
    [
        (lambda seen, push, noise: noise, False, False),
        (lambda seen, push, noise: noise * 1e6 + 5, False, False),
        (lambda seen, push, noise: push * noise, False, False),  # a hidden cue
        (lambda seen, push, noise: push * np.roll(seen[:, 0], 1), False, True),
        (lambda seen, push, noise: 0.15 * push + noise, True, False),
        (lambda seen, push, noise: push * seen[:, 0] > 0, True, False),
        (lambda seen, push, noise: push * seen[:, 0] * seen[:, 1] > 0, True, False),
        (lambda seen, push, noise: -np.abs(push), True, False),
        (lambda seen, push, noise: np.abs(seen[:, 2]) < 0.3, True, False),  # through the state
    ],
)
def test_regressions_tell_signal_from_noise(rule, has_signal, needs_memory):
    influence = influence_in(rule)
    assert influence.has_signal == has_signal
    assert influence.actions_move_observation
    assert has_signal or influence.memory_would_help == needs_memory


@pytest.fixture(scope="module")
def config():
    return compose("env=cartpole")


def kinds_in(config, *columns, spec=None, known=(), **facts):
    spec = spec or vector_spec(branches=(2,))
    evidence = Evidence(config, spec, history(*columns), PlayRecord(), SensorRecord({}), **facts)
    return [finding.kind for finding in new_findings(evidence, list(known))]


def scores(*means, prefix=SCORE, std=1):
    """Four rows at each mean."""
    return [row(mean, std, prefix=prefix) for mean in means for _ in range(4)]


def test_a_dip_is_no_collapse_and_nor_is_a_harder_lesson(config):
    assert kinds_in(config, scores(0, 50, 100, 100, 20)) == ["score_collapsed"]
    assert kinds_in(config, scores(0, 50, 100, 100, 30)) == []
    assert kinds_in(config, scores(0, 100, 10, 100, 100)) == []
    lessons = [{"lesson/height": int(index >= 16)} for index in range(20)]
    assert kinds_in(config, scores(0, 50, 100, 100, 20), lessons) == []


def test_against_opponents_that_learn_the_score_is_not_judged(config):
    spec = vector_spec(branches=(2,))
    competitive = type(spec)(spec.observations, spec.action, is_competitive=True)
    assert kinds_in(config, scores(0, 50, 100, 100, 0), spec=competitive) == []


def test_large_updates_count_if_they_last_or_do_harm(config):
    def divergences(usual, once):
        return [{"policy/approx_kl": once if index == 3 else usual} for index in range(12)]

    assert kinds_in(config, scores(0, 5, 9), divergences(0.3, 0.3)) == ["updates_too_large"]
    assert kinds_in(config, scores(0, 5, 9), divergences(0.2, 5)) == []
    assert kinds_in(config, scores(0, 0, 0), divergences(0, 5)) == ["updates_too_large"]
    assert kinds_in(config, scores(0, 0, 0), divergences(0, 5), began_trained=True) == []
    many_joints = vector_spec(continuous=16)
    assert kinds_in(config, scores(0, 5, 9), divergences(0.3, 0.3), spec=many_joints) == []


def test_a_level_that_is_only_late_is_not_failing(config):
    def kinds(usual, late):
        levels = [scores(*usual, prefix=f"level/{name}/") for name in ("a", "b")]
        return kinds_in(config, scores(*usual), *levels, scores(*late, prefix="level/c/"))

    assert kinds((0, 10, 10, 10, 10), (0, 0, 0, 0, 0)) == ["one_level_fails"]
    assert kinds((0, 2, 5, 8, 10), (0, 0, 0, 0, 0)) == []
    assert kinds((0, 10, 10, 10, 10), (10, 10, 10, 10, 10)) == []  # it was easy from the start


def test_a_small_gain_on_a_level_may_be_all_there_is_unless_the_env_says_it_failed(config):
    def levels(measure, usual, odd):
        means = {"a": usual, "b": usual, "c": odd}
        return [scores(*own, prefix=f"{measure}/{name}/") for name, own in means.items()]

    usual = (0, 10, 10, 10, 10)
    by_score = [scores(*usual), *levels("level", usual, (0, 0, 1, 1, 1))]
    by_success = levels("level_success", (0, 1, 1, 1, 1), (0, 0, 0, 0, 0))
    assert kinds_in(config, *by_score) == []
    assert kinds_in(config, *by_score, *by_success) == ["one_level_fails"]


def test_a_success_rate_is_measured_from_zero_however_well_the_levels_began(config):
    def kinds(*odd):
        usual = (0.4, 1, 1, 1, 1)
        means = {"a": usual, "b": usual, "c": odd}
        levels = [scores(*own, prefix=f"level_success/{k}/", std=0.3) for k, own in means.items()]
        return kinds_in(config, scores(0, 10, 10, 10, 10), *levels)

    assert kinds(0.4, 0.4, 0.4, 0.4, 0.4) == []
    assert kinds(0.4, 0.2, 0.2, 0.2, 0.2) == ["one_level_fails"]


def test_avoiding_a_penalty_first_is_not_farming(config):
    def kinds(*rewards):
        terms = [{"reward/bump": each / 40, "steps": 2000} for each in np.repeat(rewards, 4)]
        return kinds_in(
            config, scores(0, 0, 0, 0), scores(*rewards, prefix="episode_reward/"), terms
        )

    assert kinds(0, 20, 20, 20) == ["reward_up_score_down"]
    assert kinds(-20, 0, 0, 0) == []
    assert kinds(0, 5, 12, 20) == []  # the score may yet follow


def test_what_is_known_ignored_or_explained_is_not_said(config):
    collapse = scores(0, 50, 100, 100, 20)
    assert kinds_in(config, collapse, known=[Finding("score_collapsed", "score", "", "")]) == []
    assert kinds_in(config, collapse, known=[Finding("ending_pays", "reward", "", "")]) == []
    assert kinds_in(compose("env=cartpole", "check.ignore=score_collapsed"), collapse) == []


@pytest.mark.parametrize(
    ("shape", "layout", "lit", "colour"),
    [
        ((3, 4, 5), "channels_first", np.s_[0, 1, 2], [255, 0, 0]),
        ((4, 5, 3), "channels_last", np.s_[1, 2, 2], [0, 0, 255]),
        ((2, 4, 5, 3), "channels_last", np.s_[1, 1, 2, 1], [0, 255, 0]),  # the newest of a stack
        ((6, 4, 5), "channels_first", np.s_[4, 1, 2], [255, 255, 255]),
        ((6, 4, 1), "channels_first", np.s_[4, 1, 0], [255, 255, 255]),
        ((4, 5), None, np.s_[1, 2], [255, 255, 255]),
    ],
)
def test_frames_are_shown_the_right_way_round(shape, layout, lit, colour):
    sensors = SensorRecord({"eye": PartSpec(shape, "uint8", layout=layout)})
    picture = np.zeros(shape, np.uint8)
    picture[lit] = 7  # a code, which is stretched to full brightness
    sensors.add({"eye": picture[np.newaxis]}, 1)
    [frame] = _frames(sensors, "eye", "auto")
    column = min(2, frame.shape[1] - 1)
    assert frame.shape[::2] == (4, 3)
    assert frame[1, column].tolist() == colour
    assert frame.sum() == sum(colour)


def test_wording():
    assert [number(each) for each in (-0.0, 0.012345, 12.345, 999.7, 12345.6, 1e12)] == [
        *("0", "0.0123", "12.3", "1,000", "12,346", "1e+12")
    ]
    assert [listed(range(count)) for count in (1, 2, 11)] == [
        *("0", "0 and 1", "0, 1, 2, 3, 4, 5, 6, 7 and 3 more")
    ]
