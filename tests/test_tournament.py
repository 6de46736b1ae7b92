"""`compare` on a competitive game: the ratings against hand-worked numbers, and the command."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from test_self_play import ASYMMETRIC, HIGHER

from rl_pipeline import Outcome, train
from rl_pipeline.sweeps.ratings import fit_ratings, win_interval
from rl_pipeline.sweeps.tournament import MOST_RIVALS, pairings
from rl_pipeline.training.evaluator import Evaluator
from rl_pipeline.training.scores import Evaluation


def test_two_players_ratings_follow_from_their_odds():
    """With the added draw, the first has 75 points of 100, which is odds of 3 to 1."""
    ratings = fit_ratings(np.array([[0, 74.5], [24.5, 0]]), np.array([[0, 99.0], [99, 0]]))
    half_gap = 200 * math.log10(3)
    assert ratings.value == approx([1200 + half_gap, 1200 - half_gap])
    error_of_gap = 400 / math.log(10) / math.sqrt(100 * 0.75 * 0.25)
    assert ratings.margin == approx([1.96 * error_of_gap / 2] * 2, rel=1e-4)
    assert ratings.expected_results() == approx([0.75, 0.25])


def test_ratings_carry_over_between_players_who_never_met():
    points = np.array([[0, 8.5, 0], [0.5, 0, 8.5], [0, 0.5, 0]])  # 9 to 1, with the added draw
    gap = 400 * math.log10(9)
    assert fit_ratings(points, points + points.T).value == approx([1200 + gap, 1200, 1200 - gap])


def test_the_intervals_hold_the_true_ratings_as_often_as_they_say():
    rng, truth = np.random.default_rng(0), np.array([1050, 1200, 1220, 1330])
    chances = 1 / (1 + 10 ** (-np.subtract.outer(truth, truth) / 400))
    games, held = 50 * (1 - np.eye(4)), []
    for _ in range(150):
        won = np.triu(rng.binomial(50, chances), 1)
        ratings = fit_ratings(won + np.tril(50 - won.T, -1), games)
        held.append(abs(ratings.value - truth) < ratings.margin)
    assert np.mean(held) == approx(0.95, abs=0.025)


def test_a_win_rates_interval_is_wilsons():
    assert win_interval(8, 10) == approx((0.4902, 0.9433), abs=1e-4)


@pytest.mark.parametrize("count", [2, 3, 12, 13, 40])
def test_a_few_runs_all_meet_and_many_meet_equally_many_rivals(count):
    rivals = np.bincount(np.ravel(pairings(count)))
    assert len(set(rivals)) == 1
    assert rivals[0] == count - 1 if count <= MOST_RIVALS + 1 else 10 < rivals[0] <= MOST_RIVALS


def runs_that_always_choose(moves, *words):
    """In folders named by their moves. Their own summaries are all the same."""
    first = train(HIGHER, "self_play=true", "max_env_step=1", *words)
    for move in moves:
        run = Path(shutil.copytree(first.path, f"runs/{move}"))
        config = run / "config.yaml"
        config.write_text(config.read_text().replace("window: 10", f"window: {move + 1}"))
        for file in run.glob("checkpoints/*.pt"):
            content = torch.load(file)
            for policy in content["policies"].values():
                policy["weights"]["actor_head.0.bias"] = 50 * torch.eye(3)[move]
            torch.save(content, file)


@pytest.mark.parametrize("words", [[], [ASYMMETRIC]], ids=["symmetric", "asymmetric"])
def test_runs_are_played_against_each_other_and_ranked_by_that(cli, words):
    runs_that_always_choose([0, 1, 2], *words)
    status, out, _ = cli("compare", "runs", "--json", "--trust", "--games=8")
    compared = json.loads(out)
    [task] = compared["tasks"]
    assert [Path(each["run"]).name for each in task["ratings"]] == ["2", "1", "0"]
    assert [each["win_rate"] for each in task["ratings"]] == [1, 0.5, 0]
    for each in task["ratings"]:
        assert each["rating_interval"][0] < each["rating"] < each["rating_interval"][1]
    assert [group["settings"]["self_play.window"] for group in compared["groups"]] == [3, 2, 1]
    assert (status, [each["games"] for each in task["pairs"]]) == (0, [8, 8, 8])
    assert "Each run, against the others" in Path("runs/report.html").read_text("utf-8")


def test_equal_runs_are_rated_alike_even_if_a_loss_reads_as_a_draw(cli, monkeypatch):
    runs_that_always_choose([0, 1])
    finished = [Outcome(0, 1), Outcome(0, 0.5)]
    monkeypatch.setattr(Evaluator, "results", lambda *_: Evaluation(finished, (), False))
    [task] = json.loads(cli("compare", "runs", "--json", "--trust")[1])["tasks"]
    assert [each["rating"] for each in task["ratings"]] == approx([1200, 1200])


def test_a_policys_own_algorithm_names_its_runs(cli):
    for algo in ("ppo", "a2c"):
        train(HIGHER, ASYMMETRIC, "max_env_step=1", f"policies.cat.algo={algo}", run_dir=algo)
    groups = json.loads(cli("compare", "ppo", "a2c", "--json")[1])["groups"]
    assert {group["name"] for group in groups} == {"cat.algo=PPO", "cat.algo=A2C"}


def test_runs_that_may_not_be_started_say_so_and_fall_back_to_fixed_opponents(cli):
    runs_that_always_choose([0, 1])
    out = cli("compare", "runs")[1]
    assert "could not be played against each other" in out
    assert "--trust" in out
    assert "against eval.opponents" in out
