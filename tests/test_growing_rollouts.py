"""Schedules of the rollout's size, the minibatch's and the epochs, and the limit on arithmetic."""

import pytest
import torch
from helpers import fit, probe, vector_spec

from rl_pipeline import PPO, ActionSpec, EnvSpec, PartSpec, Policy
from rl_pipeline.models.cost import training_flops

GROWING = [*probe("Signal"), "algo.collect.n_sample={start:16,end:64,updates:3}"]


def test_each_size_follows_its_schedule():
    words = ["algo.learn.batch_size={start:4,end:16,updates:1}", "algo.collect.min_horizon=0"]
    words += ["algo.learn.epoch_per_collect={start:5,end:1,updates:4}", "max_env_step=224"]
    _, updates = fit(*GROWING, *words)
    assert [len(update.steps) for update in updates] == [16, 32, 48, 64, 64]
    steps = [update.metrics["train/gradient_steps"] for update in updates]
    assert steps == [4 * 5, 2 * 4, 3 * 3, 4 * 2, 4 * 1]


@pytest.mark.parametrize(("agents", "first_size"), [(2, 16), (8, 40), (32, 64)])
def test_many_agents_lengthen_an_early_rollout_up_to_the_full_size(agents, first_size):
    words = ["algo.collect.min_horizon=5", f"env.collector_env_num={agents}", "max_env_step=1"]
    _, [update] = fit(*GROWING, *words)
    assert len(update.steps) == first_size


def test_a_size_that_could_reach_nothing_is_refused(refused):
    assert "algo.collect.n_sample.end" in refused("algo.collect.n_sample={start:16,end:0}")


def test_arithmetic_is_counted_by_hand():
    dense = Policy(vector_spec(10, 2), encoder_hidden_size_list=[4])
    assert training_flops(dense) == 6 * (2 * 10 * 4 + 4 * 2 + 4)
    spec = EnvSpec({"image": PartSpec((3, 6, 6), "uint8")}, ActionSpec(0, (5,)))
    model = {"encoder_hidden_size_list": [2], "kernel_size": [4], "stride": [2]}
    convolved = Policy(spec, share_encoder=True, **model)  # to 2 channels of 2 x 2
    assert training_flops(convolved) == 6 * (8 * 3 * 4 * 4 + 8 * 5 + 8)


@pytest.mark.parametrize(
    ("epochs", "megaflops", "made"), [(20, 1, 20), (20, 0.004, 7), (20, 1e-6, 3), (2, 1e-6, 2)]
)
def test_a_large_network_makes_fewer_epochs(epochs, megaflops, made):
    policy = Policy(vector_spec(10, 2), encoder_hidden_size_list=[4])  # 552 operations
    learn = {"epoch_per_collect": epochs, "max_megaflops": megaflops}
    assert PPO(policy, torch.Generator(), learn=learn).epochs == made


@pytest.mark.parametrize(("megaflops", "made"), [(1, (8, 3)), (0.01, (8, 1)), (0.003, (5, 0))])
def test_a_large_network_gives_up_reuse_first(megaflops, made):
    policy = Policy(vector_spec(10, 2), encoder_hidden_size_list=[4])
    learn = {"epoch_per_collect": 8, "reused_rollouts": 3, "max_megaflops": megaflops}
    ppo = PPO(policy, torch.Generator(), learn=learn)
    assert (ppo.epochs, ppo.reused_rollouts) == made


class Longer(PPO):
    def __init__(self, policy, generator, **settings):
        super().__init__(policy, generator, **settings)
        self.n_sample *= 2


class FromScratch:
    def __init__(self, policy, collect, learn):
        self.n_sample = collect["n_sample"]
        self.sizes = {"epochs": learn["epoch_per_collect"], "rows": learn["batch_size"]}

    def update(self, rollout, progress):
        return self.sizes


def test_a_subclass_may_still_set_its_own_rollout_size():
    words = ["algo=ppo", "algo._target_=test_growing_rollouts.Longer", "algo.collect.n_sample=256"]
    _, [update] = fit(*probe("Signal"), *words, "max_env_step=1", "algo.learn.epoch_per_collect=1")
    assert len(update.steps) == 512


def test_what_follows_no_schedule_gets_the_sizes_as_they_end():
    words = [*probe("Signal"), "task=unity", "algo=ppo", "max_env_step=1"]
    _, [update] = fit(*words, "algo._target_=test_growing_rollouts.FromScratch")
    assert (len(update.steps), update.metrics) == (4096, {"epochs": 3, "rows": 512})
    trainee, _ = fit(*words, "reward.rnd={epoch_per_collect:null,batch_size:null}")
    assert trainee.algorithm.signals.by_name["rnd"].optimizer.steps == 3
