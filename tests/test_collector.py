"""The linked rollout, filled by agents that do not step together.

The critic's value is the observation itself, so every return can be worked out by hand.
"""

import numpy as np
import pytest
import torch
from helpers import collector_of, identity_critic, vector_spec
from probes import Scripted
from probes import scripted_step as step

from rl_pipeline.algos.reward_scaling import RewardScaler

SPEC = vector_spec(continuous=1)


def collector_for(steps, n_sample):
    return collector_of(Scripted(SPEC, steps), identity_critic(SPEC), n_sample)


def next_returns(collector):
    """{observation: return} with a discount of 0.5 and lambda = 1."""
    batch = collector.collect().experience.batch(collector.policy, 0.5, 1.0)
    observations = batch.observations["observation"][:, 0].tolist()
    return dict(zip(observations, batch.returns.tolist(), strict=True))


def test_a_scene_with_every_oddity_gives_the_hand_worked_returns():
    steps = [
        step(deciding=[(0, 10, 99), (1, 20, 99)]),  # a first decision's reward belongs to nothing
        step(deciding=[(0, 11, 1), (7, 70, 99)]),  # 7 spawns
        step(),  # nobody decides
        step(ended=[(1, 21, 4, True), (5, 50, 9, True)]),  # between decisions; 5 never decided
        step(ended=[(0, 12, 2, False)], deciding=[(0, 30, 99), (7, 71, 6)]),  # 0 ends and restarts
        step(dropped=[7], deciding=[(0, 31, 8)]),
    ]
    assert next_returns(collector_for(steps, n_sample=5)) == {
        10: 1 + 0.5 * 2,
        11: 2,  # a true ending: neither its final observation nor the next episode counts
        20: 4 + 0.5 * 21,  # cut off: bootstrapped from the final observation
        70: 6 + 0.5 * 71,  # dropped: its last decision has no outcome, and only lends its value
        30: 8 + 0.5 * 31,  # waiting to act when the rollout filled
    }


def test_a_row_still_waiting_for_its_outcome_moves_on_with_its_old_log_probability():
    steps = [
        step(deciding=[(0, 10, 0), (1, 20, 0)]),
        step(deciding=[(1, 21, 1)]),
        step(deciding=[(0, 11, 2)]),
        step(deciding=[(1, 22, 3)]),
        step(ended=[(0, 12, 4, False)]),
    ]
    collector = collector_for(steps, n_sample=2)
    assert next_returns(collector) == {10: 2 + 0.5 * 11, 20: 1 + 0.5 * 21}
    sent = collector.env.received[1].continuous[0, 0]
    collector.policy.log_std.data -= 3  # as an update might

    rollout = collector.collect().experience
    batch = rollout.batch(collector.policy, 0.5, 1.0)
    assert batch.observations["observation"][:, 0].tolist() == [21, 11]
    assert batch.returns.tolist() == [3 + 0.5 * 22, 4]
    sampled = batch.action.continuous[0, 0]
    assert sampled.clamp(-1, 1) == sent
    mean = collector.policy.distribution(batch.observations).mean[0, 0].item()
    assert batch.log_prob[0] == pytest.approx(torch.distributions.Normal(mean, 1).log_prob(sampled))


def test_the_rollout_grows_when_many_agents_appear():
    crowd = range(1, 200)
    steps = [
        step(deciding=[(0, 0, 0)]),
        step(deciding=[(agent, agent, 0) for agent in crowd]),
        step(ended=[(agent, 1000, agent, True) for agent in crowd]),
    ]
    assert next_returns(collector_for(steps, n_sample=1)) == {a: a + 500 for a in crowd}


@pytest.mark.parametrize("seed", range(5))
def test_random_scenes_match_a_plain_per_agent_calculation(seed):
    rng, label = np.random.default_rng(seed), iter(range(1, 10**6))
    steps, latest, successor = [], {}, {}  # successor: observation -> (reward, next observation)
    for _ in range(400):
        deciding, ended, dropped = [], [], []
        for agent in range(6):
            chance, reward = rng.random(), int(rng.integers(-3, 4))
            if chance < 0.1 and agent in latest:
                final, cut_off = next(label), rng.random() < 0.5
                ended.append((agent, final, reward, cut_off))
                successor[latest.pop(agent)] = (reward, final if cut_off else None)
            elif chance < 0.13 and latest.pop(agent, None):
                dropped.append(agent)
            if rng.random() < 0.4:
                deciding.append((agent, observation := next(label), reward))
                if agent in latest:
                    successor[latest[agent]] = (reward, observation)
                latest[agent] = observation
        steps.append(step(deciding, ended, dropped or None))

    def expected(observation, in_rollout):
        if observation not in in_rollout:
            return observation or 0
        reward, following = successor[observation]
        return reward + 0.5 * expected(following, in_rollout)

    collector, learnt_from = collector_for(steps, n_sample=25), []
    for _ in range(20):
        returns = next_returns(collector)
        assert returns == pytest.approx({o: expected(o, returns) for o in returns}, abs=1e-3)
        learnt_from += returns
    # Nothing is lost between rollouts, and nothing is used twice.
    assert sorted(learnt_from) == sorted(_completed(steps, collector))


def _completed(steps, collector):
    """The observations whose outcomes were among the steps that the collector took."""
    latest, completed = {}, []
    for taken in steps[: len(collector.env.received) + 1]:
        for agent in taken.endings.agents if taken.endings else ():
            completed.append(latest.pop(agent))
        for agent in taken.dropped if taken.dropped is not None else ():
            del latest[agent]
        decisions = taken.decisions
        for agent, seen in zip(
            decisions.agents, decisions.observations["observation"], strict=True
        ):
            completed += [latest[agent]] if agent in latest else []
            latest[agent] = seen[0]
    return completed


def test_rewards_are_scaled_by_the_std_of_the_discounted_return():
    steps = [
        step(deciding=[(0, 0, 0)]),
        step(deciding=[(0, 0, 4)]),
        step(ended=[(0, 0, 8, False)], deciding=[(0, 0, 0)]),
        step(deciding=[(0, 0, 1)]),
    ]
    rollout = collector_for(steps, n_sample=3).collect().experience
    scaled = RewardScaler(discount_factor=0.5).scale(rollout, rollout["reward"])[
        rollout.complete_rows()
    ]
    assert scaled == pytest.approx(np.array([4, 8, 1]) / np.std([4, 10, 1]))
