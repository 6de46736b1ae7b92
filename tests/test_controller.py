"""What a controller keeps for each agent: frame stacks, chunks and memory."""

import numpy as np
import pytest
import torch
from helpers import BRIEF, collector_of, fit, identity_critic, probe, vector_spec
from probes import Scripted
from probes import scripted_step as step

from rl_pipeline import Policy, UserError
from rl_pipeline.envs.views import FeatureView, FrameStack, Views
from rl_pipeline.training.chunks import chunked
from rl_pipeline.training.controller import Controller

SPEC = vector_spec(continuous=1)


def test_each_agent_has_its_own_frame_stack_which_starts_afresh():
    steps = [
        step(deciding=[(0, 1, 0), (1, 10, 0)]),
        step(deciding=[(0, 2, 0)]),
        step(ended=[(0, 3, 0, True)], deciding=[(0, 7, 0), (1, 11, 0)]),
        step(dropped=[1], deciding=[(0, 8, 0), (1, 50, 0)]),
    ]
    stack = FrameStack(SPEC, 3)
    views = Views(frame_stack=stack)
    collector = collector_of(Scripted(SPEC, steps), Policy(stack.spec), 4, views=views)
    rollout = collector.collect().experience

    rows = rollout.observations_in_use()["observation"][..., 0].tolist()
    assert rows[:3] == [[1, 1, 1], [10, 10, 10], [1, 1, 2]]
    assert rows[3] == [1, 2, 3]  # the final observation of an episode that was cut off
    assert rows[4:6] == [[7, 7, 7], [10, 10, 11]]
    waiting = collector.controller.waiting.observations["observation"][..., 0]
    assert waiting.tolist() == [[7, 7, 8], [50, 50, 50]]


def test_features_that_need_a_missing_field_are_refused_by_name():
    class Misspelt:
        fields = ("observations",)

    message = r"needs the field observations.*Did you mean observation\?"
    with pytest.raises(UserError, match=message):
        FeatureView(SPEC, Misspelt())


def test_a_chunk_is_one_transition_which_an_ending_stops():
    steps = [step(deciding=[(0, time, time)]) for time in range(5)]
    steps += [step(ended=[(0, 50, 5, True)], deciding=[(0, 60, 99)])]
    env = Scripted(SPEC, steps)
    policy = identity_critic(chunked(SPEC, 3))
    batch = collector_of(env, policy, 2, horizon=3).collect().experience.batch(policy, 0.5, 1.0)
    # The discount applies once a chunk, and the cut-off one is bootstrapped from its own end.
    assert batch.returns.tolist() == [1 + 2 + 3 + 0.5 * (4 + 5 + 0.5 * 50), 4 + 5 + 0.5 * 50]
    played = [actions.continuous.item() for actions in env.received]
    assert played == batch.action.continuous.clamp(-1, 1).flatten()[:5].tolist()


def test_a_chunk_is_dropped_when_a_mask_forbids_its_next_action():
    words = ["env.horizon_steps=3", "max_env_step=128", "model.encoder_hidden_size_list=[]"]
    assert fit(*probe("OneAllowed"), *BRIEF, *words)[1].evaluation.score == 2  # or the env asserts


def test_it_plays_the_same_whether_or_not_it_records():
    steps = [
        step(deciding=[(0, 1, 0), (1, 10, 0)]),
        step(deciding=[(0, 2, 0)]),
        step(deciding=[(0, 3, 0), (1, 11, 0)]),
        step(ended=[(0, 4, 0, False)], deciding=[(0, 7, 0), (1, 12, 0)]),
        step(dropped=[1], deciding=[(0, 8, 0), (1, 50, 0)]),
        step(deciding=[(0, 9, 0), (1, 51, 0)]),
    ]
    policy = Policy(chunked(FrameStack(SPEC, 2).spec, 2), memory_size=4, weight_init="torch")
    policy.log_std.data -= 2  # so that few actions are clipped

    def parts():
        return {"views": Views(frame_stack=FrameStack(SPEC, 2)), "horizon": 2}

    player = Controller(policy, **parts())
    generator = torch.Generator()
    played = []
    for each in steps[:-1]:
        player.observe(each)
        played.append(player.act(generator).continuous)

    env = Scripted(SPEC, steps)
    collector_of(env, policy, 4, **parts()).collect()
    recorded = [actions.continuous for actions in env.received]
    assert np.array_equal(np.concatenate(played), np.concatenate(recorded))
