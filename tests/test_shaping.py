"""Reward terms, and what shaping may and may not change."""

import numpy as np
import pytest
from helpers import BRIEF, Shaped, fit, probe, vector_spec
from probes import Scripted
from probes import scripted_step as step

from rl_pipeline import Actions, UserError, WeightedReward

SPEC = vector_spec(continuous=1)


class Gain:
    fields = ("observation",)

    def __call__(self, transition):
        return (transition.after["observation"] - transition.before["observation"])[:, 0]


class Effort:
    fields = ()

    def __call__(self, transition):
        return transition.continuous[:, 0]


class Matrix(Effort):
    def __call__(self, transition):
        return transition.continuous


class NotANumber(Effort):
    def __call__(self, transition):
        return transition.env_reward * np.nan


def push(*values):
    return Actions(np.float32(values).reshape(-1, 1), np.zeros((len(values), 0), int))


def shaped(steps, **weights):
    terms = {name: f"test_shaping.{name}" for name in weights if name[0].isupper()}
    env = Shaped(Scripted(SPEC, steps), WeightedReward(weights=weights, terms=terms))
    env.reset(0)
    return env


def test_terms_are_weighted_summed_and_reported_apart():
    steps = [
        step(deciding=[(0, 10, 0), (1, 20, 0)]),
        step(deciding=[(1, 23, 5)]),
        step(ended=[(0, 14, -7, False)], deciding=[(0, 500, 9)]),
    ]
    env = shaped(steps, Gain=2, Effort=-1, clipped=10, env=0)
    first = env.step(push(0.25, 0.5))
    assert first.decisions.reward.tolist() == [6 - 0.5 + 10]
    assert first.reward_terms == {"Gain": 6, "Effort": -0.5, "clipped": 10, "env": 0}
    second = env.step(push(1))
    assert second.endings.reward.tolist() == [8 - 0.25 - 10]
    assert second.decisions.reward.tolist() == [0]  # nothing is earned across episodes


@pytest.mark.parametrize(
    ("term", "error", "message"),
    [("Matrix", UserError, "Matrix gave shape"), ("NotANumber", FloatingPointError, "NotANumber")],
)
def test_a_faulty_term_is_named(term, error, message):
    env = shaped([step(deciding=[(0, 0, 0)])] * 2, env=1, **{term: 1})
    with pytest.raises(error, match=message):
        env.step(push(0))


def test_shaping_changes_what_is_learnt_and_never_the_score():
    words = [*probe("Constant"), *BRIEF, "env.kwargs={reward:5,length:2}", "reward=clipped"]
    [update] = updates = fit(*words)[1]
    assert update.collected.reward_terms == {"env": 0, "clipped": 64}
    assert {outcome.score for outcome in update.collected.outcomes} == {10}
    assert updates.scores == [10]
