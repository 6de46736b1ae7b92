from dataclasses import replace

import numpy as np
import pytest
from helpers import column, fit, probe, vector_spec
from probes import Scripted, scripted_step

from rl_pipeline import Decisions, Endings, Outcome, Policy, Step
from rl_pipeline.training.controller import Controller
from rl_pipeline.training.evaluation import copies_for, evaluate
from rl_pipeline.training.scores import Evaluation

SPEC = vector_spec(branches=(2,))


class Lengths:
    """Agent k's games all last lengths[k] steps, at a reward of 1 a step."""

    spec = SPEC

    def __init__(self, lengths, copies):
        self.lengths, self.copies = np.array(lengths), copies
        self.agents = np.arange(len(lengths))

    def reset(self, seed):
        self.steps = np.zeros(len(self.agents))
        return Step(self.decisions())

    def decisions(self):
        return Decisions(self.agents, column(self.steps), np.float32(self.steps > 0))

    def step(self, actions):
        self.steps += 1
        ended = np.flatnonzero(self.steps == self.lengths)
        outcomes = [Outcome(int(agent), self.steps[agent]) for agent in ended]
        endings = Endings(ended, column(self.steps[ended]), np.ones(len(ended), "f4"), ended < 0)
        self.steps[ended] = 0
        return Step(self.decisions(), endings, outcomes)


def run(env, episodes, cap=1000):
    return evaluate(env, Controller(Policy(SPEC)), episodes, cap, seed=0, deterministic=True)


def test_each_copy_plays_an_equal_share_so_short_episodes_are_not_favoured():
    assert sorted(run(Lengths([1, 50], copies=2), episodes=6).scores) == [1, 1, 1, 50, 50, 50]


def test_within_a_copy_the_games_that_start_first_count():
    assert sorted(run(Lengths([1, 9, 50], copies=1), episodes=3).scores) == [1, 9, 50]


def test_an_endless_episode_is_capped_and_counts_as_it_stood():
    result = run(Lengths([2, np.inf], copies=2), episodes=4, cap=10).to_dict()
    assert (result["episodes"], result["capped_episodes"]) == (4, 2)
    assert (result["score_mean"], result["score_std"], result["capped_score_mean"]) == (6, 4, 10)


def test_an_episode_that_ends_on_the_cap_is_not_capped():
    assert run(Lengths([10], copies=1), episodes=2, cap=10).capped == []


def test_with_no_finished_episode_the_score_is_null():
    result = run(Lengths([np.inf], copies=1), episodes=2, cap=10).to_dict()
    assert (result["score_mean"], result["score_std"], result["capped_episodes"]) == (None, None, 1)


def test_an_env_in_which_nobody_ever_decides_does_not_hang():
    assert run(Lengths([], copies=1), episodes=2, cap=10).to_dict()["episodes"] == 0


@pytest.mark.parametrize(("episodes", "most", "copies"), [(20, 8, 5), (7, 4, 1), (3, 8, 3)])
def test_the_number_of_copies_divides_the_episodes(episodes, most, copies):
    assert copies_for(episodes, most) == copies


def test_evaluation_leaves_the_statistics_frozen():
    trainer, _ = fit(*probe("Signal"), "algo=a2c", "max_env_step=80")
    before = trainer.policy.weights_sha256()
    evaluate(Lengths([5], copies=1), Controller(trainer.policy), 2, 10, seed=0, deterministic=False)
    assert trainer.policy.weights_sha256() == before


def test_training_stops_at_the_stop_value():
    words = ["algo=a2c", "eval.every_env_steps=200", "max_env_step=1e5", "env.stop_value=1"]
    trainer, updates = fit(*probe("Signal"), *words)
    scores = updates.scores
    assert scores[-1] == 1 > max(scores[:-1], default=0)
    assert trainer.counters.env_steps < 1e5


def test_figures_that_would_leave_capped_games_out_are_null():
    result = Evaluation([Outcome(0, 1.5, {"finish_rate": 1.0}, "island")], [0.5], True).to_dict()
    assert (result["score_mean"], result["finish_rate"], "levels" in result) == (1, None, False)


def test_a_copy_that_stalls_is_waited_for_rather_than_capped():
    steps = [scripted_step(deciding=[(0, 0, 0), (1, 0, 0)])]
    steps += [replace(scripted_step(deciding=[(0, 0, 0)]), outcomes=[Outcome(0, 1.0)])] * 30
    steps += [replace(scripted_step(), outcomes=[Outcome(1, 7.0)])]
    assert run(Scripted(SPEC, steps, copies=2), episodes=2, cap=5).scores == [1, 7]


def test_a_few_training_episodes_cannot_reach_the_stop_value():
    words = ["env.evaluator_env_num=0", "env.n_evaluator_episode=100", "env.stop_value=0"]
    trainer, _ = fit(*probe("Signal"), "algo=a2c", "eval.every_env_steps=40", *words)
    assert trainer.counters.env_steps == 120
