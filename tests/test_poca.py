"""POCA's targets against hand-worked numbers, its critic's symmetries, and what it learns."""

import copy

import numpy as np
import pytest
import torch
from helpers import collector_of, fit, on_backend, vector_spec
from probes import Scripted, scripted_step
from pytest import approx  # noqa: PT013

from rl_pipeline import POCA, Policy, WeightedReward
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.data.groups import GroupRollout
from rl_pipeline.envs.rewards.shaping import shaper_for
from rl_pipeline.models.central_critic import CentralCritic
from rl_pipeline.models.distribution import Action

SPEC = vector_spec(continuous=1, branches=(2,))
SACRIFICE = ["env=pettingzoo", "env.env_id=zoo_games:Sacrifice", "max_env_step=6000"]
SACRIFICE += ["algo.collect.n_sample=500", "algo.learn.entropy_weight=0", "env.evaluator_env_num=4"]


def step(deciding=(), ended=(), dropped=None):
    """From rows of (agent, observation, own reward, group's reward), and then for an ending whether
    it was cut off. Agents 0 to 9 are group 1, agents 10 to 19 are group 2, and the rest have none.
    """
    made = scripted_step(
        [(agent, seen, own + shared) for agent, seen, own, shared in deciding],
        [(agent, seen, own + shared, cut) for agent, seen, own, shared, cut in ended],
        dropped,
    )
    agents = made.decisions.agents
    made.decisions.group = np.where(agents < 20, agents // 10 + 1, 0)
    made.decisions.group_reward = np.float32([row[3] for row in deciding])
    if ended:
        made.endings.group_reward = np.float32([row[3] for row in ended])
    return made


def rollouts_of(steps, n_sample):
    collector = collector_of(Scripted(SPEC, steps), Policy(SPEC), n_sample, None, GroupRollout)
    while True:
        yield collector.collect().experience


def lived(rollout):
    """By each complete row's observation: its mates', its reward, and its next row's."""
    seen = [*rollout.observations["observation"][: rollout.size, 0].tolist(), None]
    mates, reward, next_row = rollout.group_steps()
    return {
        seen[row]: ({seen[m] for m in mates[row]} - {None}, reward[row], seen[next_row[row]])
        for row in rollout.complete_rows()
    }


# Agent 0 leaves after its first decision. Agents 1 and 2 play on, and their group wins 8.
LEAVES_EARLY = [
    step([(0, 1, 0, 0), (1, 2, 0, 0), (2, 3, 0, 0)]),
    step([(1, 4, 0.5, 2), (2, 5, 0.25, 2)], ended=[(0, 99, -1, 0, False)]),
    step([(0, 50, 0, 0)], ended=[(1, 99, 1, 8, False), (2, 99, 0, 8, False)]),
]


def test_each_member_gets_every_members_reward_and_the_groups_once():
    first = -1 + 0.5 + 0.25 + 2  # the one that left was not given the group's 2 by the game
    assert lived(next(rollouts_of(LEAVES_EARLY, 5))) == {
        1: ({2, 3}, first, 5),  # its return runs on through a member who stays
        2: ({1, 3}, first, 4),
        3: ({1, 2}, first, 5),
        4: ({5}, 9, None),  # and not on into the group's next episode
        5: ({4}, 9, None),
    }


def test_the_targets_are_lambda_returns_and_the_advantage_is_over_the_baseline(monkeypatch):
    """With V = the sum of what the group sees, and Q = what the member itself sees."""

    def known(self, inputs, memory, action, own, mates):
        seen = torch.cat([inputs["observation"][:, 0], torch.zeros(1)])
        return seen[own] + seen[mates].sum(dim=1), seen[own]

    monkeypatch.setattr(CentralCritic, "forward", known)
    rollout = next(rollouts_of(LEAVES_EARLY, 5))
    collect = {"discount_factor": 0.5, "gae_lambda": 0.75}
    learn = {"adv_norm": "none", "value_norm": False}
    poca = POCA(Policy(SPEC, obs_norm=False), torch.Generator(), collect=collect, learn=learn)
    batches = []
    monkeypatch.setattr(poca, "train_critic_alone", lambda batch, _: batches.append(batch))
    monkeypatch.setattr(poca, "finish_update", lambda *_: {"loss/central_value": 0})
    poca.update(rollout, Progress(0, 0))

    [batch] = batches
    assert batch.value.tolist() == [6, 6, 6, 9, 9]
    # G = r + 0.5 * (0.25 * V' + 0.75 * G'), where the last step has G' = 9 and V' = 4 + 5.
    first = 1.75 + 0.5 * (0.25 * 9 + 0.75 * 9)
    assert batch.returns.tolist() == approx([first, first, first, 9, 9])
    assert batch.advantage.tolist() == approx([first - 1, first - 2, first - 3, 9 - 4, 9 - 5])


def test_centring_moves_the_central_critics_values_and_baselines_alike(monkeypatch):
    def blind(self, inputs, memory, action, own, mates):
        return torch.zeros(len(own)), torch.ones(len(own))

    monkeypatch.setattr(CentralCritic, "forward", blind)
    steps = [step([(0, 1, 0, 0), (1, 2, 0, 0)]), step([(0, 1, 1, 0), (1, 2, 2, 0)])]
    learn = {"adv_norm": "none", "value_norm": False, "centre_values": True}
    poca = POCA(Policy(SPEC), torch.Generator(), collect={"discount_factor": 0.5}, learn=learn)
    monkeypatch.setattr(poca, "train_critic_alone", lambda batch, _: batches.append(batch))
    monkeypatch.setattr(poca, "finish_update", lambda *_: {"loss/central_value": 0})
    batches = []
    poca.update(next(rollouts_of(steps, 2)), Progress(0, 0))
    assert poca.central_critic.value_scale.mean.item() == approx(3 / 0.5)
    assert batches[0].advantage.tolist() == approx([-1, -1])


def test_leaving_between_decisions_is_credited_with_a_win_that_comes_before_the_next():
    steps = [
        step([(0, 1, 0, 0), (1, 2, 0, 0), (2, 3, 0, 0)]),
        step(ended=[(0, 99, 0, 1, False)]),
        step(ended=[(1, 99, 2, 1, False)]),
        step(ended=[(2, 99, 4, 1 + 16, False)]),
    ]
    assert lived(next(rollouts_of(steps, 3))) == {
        1: ({2, 3}, 23, None),
        2: ({1, 3}, 23, None),
        3: ({1, 2}, 23, None),
    }


def test_a_time_limit_bootstraps_from_the_groups_final_state_and_not_from_its_next_episode():
    ended = [(0, 10, 0, 1, True), (1, 20, 0, 1, True), (2, 99, 0, 1, False)]
    steps = [
        step([(0, 1, 0, 0), (1, 2, 0, 0), (2, 3, 0, 0)]),
        step([(0, 50, 0, 0), (1, 60, 0, 0)], ended),
    ]
    rollout = next(rollouts_of(steps, 3))
    assert lived(rollout) == {1: ({2, 3}, 1, 10), 2: ({1, 3}, 1, 20), 3: ({1, 2}, 1, 20)}
    assert rollout.group_steps().mates[3:].tolist() == [[4, -1], [3, -1]]


def test_groups_are_kept_apart_and_a_slow_mates_reward_counts_once():
    steps = [
        step([(0, 1, 0, 0), (1, 2, 0, 0), (10, 3, 0, 0), (20, 4, 0, 0), (21, 5, 0, 0)]),
        step([(0, 6, 1, 0), (10, 7, 100, 0), (20, 8, 200, 0), (21, 9, 300, 0)]),
        step([(0, 10, 2, 0), (1, 11, 8, 0), (2, 12, 0, 0)]),  # a member joins
        step([(0, 13, 4, 0), (2, 14, 16, 0)], dropped=[1]),
    ]
    assert lived(next(rollouts_of(steps, 8))) == {
        1: ({2}, 1, 6),
        6: ({2}, 2 + 8, 10),
        2: ({1}, 1 + 2 + 8, 11),
        10: ({11, 12}, 4 + 16, 13),
        12: ({10, 11}, 4 + 16, 14),
        3: (set(), 100, 7),
        4: (set(), 200, 8),
        5: (set(), 300, 9),
    }


def test_a_mate_that_is_still_waiting_lends_its_value_and_moves_to_the_next_rollout():
    steps = [
        step([(0, 1, 0, 0), (1, 2, 0, 0)]),
        step(ended=[(0, 99, 3, 0, False)]),
        step(ended=[(1, 99, 0, 5, False)]),
    ]
    rollouts = rollouts_of(steps, 1)
    assert lived(next(rollouts)) == {1: ({2}, 3, 2)}
    assert lived(next(rollouts)) == {2: (set(), 5, None)}


def test_the_env_rewards_weight_applies_to_the_groups_part_too():
    shaper = shaper_for(SPEC, WeightedReward(weights={"env": 2}))
    assert shaper.shape(step([(0, 1, 1, 3)])).decisions.group_reward.tolist() == [6]


def test_the_value_ignores_actions_and_the_baseline_only_the_members_own():
    torch.manual_seed(0)
    critic = CentralCritic(Policy(SPEC))
    seen, pushes, picks = torch.randn(4, 1), torch.zeros(4, 1), torch.zeros(4, 1, dtype=torch.int64)

    def estimates(mates, changed=()):
        action = Action(pushes.clone(), picks.clone())
        action.continuous[list(changed)], action.discrete[list(changed)] = 1, 1
        given = ({"observation": seen}, torch.zeros(4, 0), action, torch.tensor([0]))
        return [each.item() for each in critic(*given, torch.tensor([mates], dtype=torch.int64))]

    value, baseline = estimates([1, 2])
    assert estimates([2, -1, 1]) == approx([value, baseline])
    assert estimates([1, 2], changed=[0, 3]) == approx([value, baseline])
    new_value, new_baseline = estimates([1, 2], changed=[2])
    assert new_value == approx(value)
    assert new_baseline != approx(baseline)
    assert estimates([1, 3])[0] != approx(value)
    assert estimates([]) == approx(estimates([-1, -1]))


def test_both_backends_make_the_same_update_and_leave_the_policys_own_critic_alone():
    rollout = next(rollouts_of(LEAVES_EARLY, 5))
    start = Policy(SPEC)
    weights = []
    for name in ("autograd", "fused"):
        torch.manual_seed(0)
        poca = POCA(copy.deepcopy(start), torch.Generator(), learn={"epoch_per_collect": 2})
        with on_backend(name, poca):
            poca.update(rollout, Progress(0, 0))
        weights.append(poca.policy.state_dict())
    for name, before in start.state_dict().items():
        assert torch.allclose(weights[0][name], weights[1][name], atol=1e-5)
        assert torch.equal(before, weights[1][name]) != name.startswith(("actor", "log_std"))


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "score"), [("poca", 0.5), ("ppo", 0.2)])
def test_a_member_learns_to_leave_for_its_groups_sake_only_under_poca(algo, score):
    _, updates = fit(*SACRIFICE, f"algo={algo}")
    assert updates.scores == approx([score], abs=0.03)


def test_action_chunks_are_refused(refused):
    assert "env.horizon_steps=1" in refused(*SACRIFICE, "algo=poca", "env.horizon_steps=2")
