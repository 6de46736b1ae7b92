"""The GPU's path, as far as it can be checked without one. See pretend_gpu.py."""

import pytest
import torch
from helpers import BRIEF, collector_of, compose, probe, read_metrics, vector_spec
from pretend_gpu import DEVICE, pretend_gpu
from shared_updates import new_algorithm
from test_backends import Noise
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from rl_pipeline import Policy, train
from rl_pipeline.backends.autograd import AutogradBackend
from rl_pipeline.backends.base import Loss
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.backends.peers import Peers
from rl_pipeline.data.batch import Batch
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.training.backend_choice import choose_device

SMALL = [
    *BRIEF,
    "max_env_step=128",
    "eval.every_env_steps=0",
    "eval.max_episode_steps=5",
    "log.report=false",
    "learner=autograd",
    "model.encoder_hidden_size_list=[8]",
]
EPOCHS = ["algo.learn.epoch_per_collect=2", "algo.learn.batch_size=16"]
PICTURES = [*probe("Glimpse"), "model.kernel_size=[3]", "model.stride=[3]"]
THRIFTY = ["algo.learn.reused_rollouts=2", "algo.learn.recompute_adv=true"]
PPO_RUNS = {
    "hybrid": [*probe("Hybrid"), "algo.learn.adv_norm=peak", "algo.learn.centre_values=true"],
    "masks": [*probe("OneAllowed"), "algo.learn.critic_learning_rate=1e-3"],
    "memory": [*probe("Recall"), "model.memory_size=8"],
    "pictures": [*PICTURES, *THRIFTY],
    "spaces": [*probe("Everything"), "algo.collect.reward_scaling=true"],
    "entities": ["env=gym", "env.env_id=entity_envs:Beacons"],
}
RUNS = {
    **{name: [*words, *EPOCHS] for name, words in PPO_RUNS.items()},
    "a2c": [*probe("Hybrid"), "algo=a2c"],
    "signals": [*probe("Hybrid"), *EPOCHS, "reward.rnd=true", "reward.curiosity=true"],
    "sac": [
        *probe("Hybrid"),
        "algo=sac",
        "algo.learn.steps_per_update=16",
        "algo.collect.buffer_init_steps=0",
    ],
    "poca": ["env=simple_spread", "algo=poca", *EPOCHS],
}


def losses(run):
    return [row[key] for row in read_metrics(run) for key in row if key.startswith("loss/")]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_whole_run_on_another_device_learns_what_it_does_on_the_cpu_and_resumes(cli, name):
    on_cpu = train(RUNS[name], SMALL, "device=cpu")
    with pretend_gpu() as waits:
        run = train(RUNS[name], SMALL)
        assert losses(run) == pytest.approx(losses(on_cpu), rel=1e-3, abs=1e-5)
        assert cli("resume", run.path, "--trust", "max_env_step=192")[0] == 0
    assert losses(on_cpu)
    assert any("act" in wait.callers for wait in waits)

    if name in (*PPO_RUNS, "a2c"):
        in_a_minibatch = {"compute_gradient", "optimizer_step", "has_passed_kl_limit", "record"}
        assert not [wait for wait in waits if in_a_minibatch & set(wait.callers)]


def test_each_picture_goes_to_the_device_once_an_update_and_as_bytes():
    with pretend_gpu() as waits:
        train(PICTURES, SMALL, EPOCHS, THRIFTY, "max_env_step=192")
    in_updates = [wait for wait in waits if wait.kind == "up" and "update" in wait.callers]
    picture = 12 * 12 * 3
    large = [wait for wait in in_updates if wait.size > picture]
    assert [wait.dtype for wait in large] == [torch.uint8] * 3
    assert all(64 <= wait.size / picture <= 68 for wait in large)


def test_the_kl_stop_is_the_one_wait_in_a_minibatch():
    with pretend_gpu() as waits:
        train(probe("Hybrid"), SMALL, EPOCHS, "algo.learn.target_kl=1", "max_env_step=64")
    assert sum("has_passed_kl_limit" in wait.callers for wait in waits) == 2 * 4 - 1


def test_averaging_gradients_over_processes_does_not_wait_for_the_device():
    class Twins(Peers):
        size = 2

        def sum(self, tensor):
            return 2 * tensor

    with pretend_gpu() as waits:
        gradient = torch.ones(2, 3, device=DEVICE)
        metrics = Twins().average([gradient], {"there": gradient.sum(), "here": 0.5}, steps=4)
        assert not waits
        assert (gradient.sum().item(), metrics["there"].item(), metrics["here"].item()) == (
            6,
            6,
            0.5,
        )


def test_the_pretend_gpu_refuses_what_a_real_one_would():
    with pretend_gpu():
        there = torch.ones(2, device=DEVICE)
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError)):
            there.numpy()


def test_the_gpus_generator_is_in_the_checkpoint_and_a_cpu_can_do_without(monkeypatch, cli):
    state = torch.arange(16, dtype=torch.uint8)
    restored = []
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "get_rng_state", state.clone)
        patch.setattr(torch.cuda, "set_rng_state", restored.append)
        run = train(probe("Signal"), BRIEF, "device=cpu")
        assert load_checkpoint(run.path / "checkpoints/latest.pt").random_state["cuda"].equal(state)
        state.zero_()
        restored.clear()
        assert cli("resume", run.path, "--trust", "max_env_step=128")[0] == 0
    assert restored[0].tolist() == list(range(16))
    assert cli("resume", run.path, "--trust", "max_env_step=192")[0] == 0


@pytest.mark.parametrize(
    ("device", "turn", "chosen"),
    [
        ("auto", "4", "cuda:1"),
        ("cuda", "2", "cuda:2"),
        ("cuda:0", "2", "cuda:0"),
        ("auto", "", "cuda"),
    ],
)
def test_jobs_and_processes_take_turns_of_three_gpus(monkeypatch, device, turn, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("RL_PIPELINE_GPU", turn)
    config = compose("env=cartpole", "learner=autograd", f"device={device}")
    assert str(choose_device(config, Policy(vector_spec(1, 1)))) == chosen


@pytest.mark.parametrize("name", ["ppo", "a2c", "picture"])
def test_on_fake_tensors_a_gradient_stays_on_its_device_and_reads_no_value(name):
    """PyTorch's own check, should ours be lenient. A fake `cuda` needs its CUDA build."""
    algorithm = new_algorithm(name)
    policy = algorithm.policy
    rollout = collector_of(Noise(policy.spec, 4, True), policy, 16).collect().experience
    batch = rollout.batch(policy, 0.9, 0.9)

    def fake(real):
        options = {"dtype": real.dtype, "requires_grad": real.requires_grad}
        return torch.empty(real.shape, device=DEVICE, **options)

    with FakeTensorMode():
        for module in policy.modules():
            for tensors in (module._parameters, module._buffers):
                tensors.update({key: fake(each) for key, each in tensors.items()})
        batch = Batch(**tree_map_only(torch.Tensor, fake, vars(batch)))
        optimizer = Optimizer(policy, policy.parameters(), algorithm.learn)
        backend = AutogradBackend(policy, optimizer)
        loss = Loss(algorithm.minibatch_loss, algorithm.loss_settings())
        metrics = backend.compute_gradient(batch, batch.first_step(), loss)
    assert {each.device for each in (*backend.gradient(), *metrics.values())} == {DEVICE}
