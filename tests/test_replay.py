"""The replay buffer keeps each step with what followed it, across rollouts and round its ring."""

import numpy as np
import pytest
import torch
from helpers import collector_of, vector_spec
from probes import scripted_step

from rl_pipeline import Policy, UserError
from rl_pipeline.data.replay import ReplayBuffer
from rl_pipeline.data.replay_batch import batch_of
from rl_pipeline.data.rollout import Bootstrap

SPEC = vector_spec(1, branches=(3,))


class Counting:
    """Agents that sit out some ticks, and are ended, cut off and dropped. It notes every step.

    Each observation is a new number, and a step's reward is minus its observation.
    """

    spec = SPEC
    copies = 1

    def __init__(self):
        self.truth = {}  # by observation: the next one, and whether the episode terminated
        self.age = {}

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)
        self.latest = {}
        return self.step(None)

    def step(self, actions):
        deciding, ended, dropped = [], [], []
        for agent in np.flatnonzero(self.rng.random(4) < 0.7):
            before = self.latest.pop(agent, None)
            fate = self.rng.choice(["on", "ends", "cut", "dropped"], p=[0.85, 0.06, 0.06, 0.03])
            seen = len(self.age) + 1
            self.age[seen] = 0 if before is None else self.age[before] + 1
            if before is not None and fate == "dropped":
                dropped.append(agent)
                continue
            if before is not None:
                self.truth[before] = (seen, fate == "ends")
            if before is None or fate == "on":
                self.latest[agent] = seen
                deciding.append((agent, seen, -(before or 0)))
            else:
                ended.append((agent, seen, -before, fate == "cut"))
        step = scripted_step(deciding, ended, dropped or None)
        step.decisions.mask = mask_at(step.decisions.observations["observation"][:, 0])
        return step


def mask_at(seen):
    return np.arange(3) != seen[:, None] % 3


def filled(rows, rollouts, memory_size=0, keeps_all=False):
    env = Counting()
    policy = Policy(SPEC, obs_norm=False, memory_size=memory_size)
    collector = collector_of(env, policy, 5, Bootstrap(keeps_all=keeps_all))
    buffer = ReplayBuffer(SPEC, memory_size, rows, most_megabytes=1)
    for _ in range(rollouts):
        buffer.add(collector.collect().experience)
    return env, collector, buffer


def seen_in(buffer, rows):
    return buffer.observations["observation"][rows, 0].astype(int)


def assert_true_steps(env, buffer, sample, keeps_all=False):
    for row, next_row in zip(sample.row, sample.next_row, strict=True):
        seen = seen_in(buffer, row)
        following, is_terminal = env.truth[seen]
        assert buffer.columns["reward"][row] == -seen
        assert buffer.columns["is_terminal"][row] == is_terminal
        assert seen_in(buffer, next_row) == (seen if is_terminal and not keeps_all else following)


@pytest.mark.parametrize("keeps_all", [False, True])
def test_every_step_is_kept_once_with_what_followed_it(keeps_all):
    env, _, buffer = filled(rows=1000, rollouts=40, keeps_all=keeps_all)
    sample = buffer.sample(5000, torch.Generator())
    assert_true_steps(env, buffer, sample, keeps_all)
    assert set(seen_in(buffer, sample.row)) == set(env.truth)
    stored = seen_in(buffer, slice(buffer.size))
    assert len(set(stored)) == len(stored)


def test_a_full_buffer_keeps_the_newest_steps_and_no_link_to_an_overwritten_one():
    env, collector, buffer = filled(rows=23, rollouts=0)
    for _ in range(60):
        buffer.add(collector.collect().experience)
        sample = buffer.sample(200, torch.Generator())
        assert_true_steps(env, buffer, sample)
    assert seen_in(buffer, sample.row).min() > len(env.age) - 2 * 23


def test_a_rollout_that_was_skipped_leaves_no_false_step():
    env, collector, buffer = filled(rows=1000, rollouts=0)
    for _ in range(10):
        collector.collect()
        buffer.add(collector.collect().experience)
    assert_true_steps(env, buffer, buffer.sample(1000, torch.Generator()))


def test_the_next_state_has_its_own_mask_even_where_a_rollout_stopped():
    env, collector, buffer = filled(rows=1000, rollouts=1)
    batch = batch_of(buffer, buffer.sample(200, torch.Generator()), collector.policy, 0.5)
    after = batch.after.inputs["observation"][:, 0].numpy()
    is_waiting = np.isin(after, list(env.latest.values()))
    assert is_waiting.any()
    assert (batch.after.mask.numpy() == mask_at(after))[is_waiting].all()


def test_sequences_run_on_across_rollouts_and_start_at_whole_multiples():
    env, collector, buffer = filled(rows=1000, rollouts=40, memory_size=2)
    sample = buffer.sample_sequences(400, 4, torch.Generator())
    assert_true_steps(env, buffer, sample)
    assert 400 <= len(sample.row) == sample.running.sum() < 404
    by_time = np.split(seen_in(buffer, sample.row), sample.running.cumsum()[:-1])
    assert len(by_time) == 4
    for time, seen in enumerate(by_time):
        assert {env.age[each] % 4 for each in seen} == {time}
        if time:
            assert seen.tolist() == [env.truth[each][0] for each in by_time[time - 1][: len(seen)]]
    after = batch_of(buffer, sample, collector.policy, 0.5).after
    assert after.inputs["observation"][: after.lead_in, 0].tolist() == by_time[0].tolist()


@pytest.mark.parametrize("rows", [17, 30, 500])
def test_a_saved_buffer_goes_on_at_any_size(rows):
    env, collector, buffer = filled(rows=30, rollouts=20)
    again = ReplayBuffer(SPEC, 0, rows, most_megabytes=1)
    again.load_state_dict(buffer.state_dict())
    assert again.size == min(rows, 30)
    for _ in range(10):
        assert_true_steps(env, again, again.sample(300, torch.Generator()))
        again.add(collector.collect().experience)


def test_the_memory_limit_holds():
    buffer = ReplayBuffer(vector_spec(1000, 2), 0, most_rows=10**6, most_megabytes=2)
    taken = sum(each.nbytes for each in (*buffer.observations.values(), *buffer.columns.values()))
    assert 0.99 * 2**21 < taken <= 2**21


def test_a_buffer_that_is_smaller_than_a_rollout_is_refused():
    with pytest.raises(UserError, match="buffer_size"):
        filled(rows=4, rollouts=1)
