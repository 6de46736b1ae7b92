import numpy as np
import pytest
from helpers import BRIEF, fit, probe, vector_spec
from probes import Scripted
from probes import scripted_step as step

from rl_pipeline import Actions, UserError, WeightedReward
from rl_pipeline.envs.rewards.shaping import ShapedReward
from rl_pipeline.envs.wrappers import FeatureView, FrameStack, Viewed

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
    terms = {name: f"test_wrappers.{name}" for name in weights if name[0].isupper()}
    env = ShapedReward(Scripted(SPEC, steps), WeightedReward(weights=weights, terms=terms))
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


def test_each_agent_has_its_own_frame_stack_which_starts_afresh():
    steps = [
        step(deciding=[(0, 1, 0), (1, 10, 0)]),
        step(deciding=[(0, 2, 0)]),
        step(ended=[(0, 3, 0, True)], deciding=[(0, 7, 0), (1, 11, 0)]),
        step(dropped=[1], deciding=[(1, 50, 0)]),
    ]
    env = Viewed(Scripted(SPEC, steps), FrameStack(SPEC, 3))

    def frames(batch):
        return batch.observations["observation"][..., 0].tolist()

    assert frames(env.reset(0).decisions) == [[1, 1, 1], [10, 10, 10]]
    assert frames(env.step(None).decisions) == [[1, 1, 2]]
    third = env.step(None)
    assert frames(third.endings) == [[1, 2, 3]]
    assert frames(third.decisions) == [[7, 7, 7], [10, 10, 11]]
    assert frames(env.step(None).decisions) == [[50, 50, 50]]


def test_features_that_need_a_missing_field_are_refused_by_name():
    class Misspelt:
        fields = ("observations",)

    with pytest.raises(
        UserError, match=r"needs the field observations.*Did you mean observation\?"
    ):
        FeatureView(SPEC, Misspelt())
