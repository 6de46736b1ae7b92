"""The fused backend against autograd, which defines the maths, and how a run chooses one."""

import copy
import inspect
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from helpers import (
    BRIEF,
    REPOSITORY,
    SHORT_RACE,
    clipped_gradients,
    collector_of,
    compose,
    fit,
    on_backend,
    probe,
    vector_spec,
)
from pytest import approx  # noqa: PT013
from reward_models import signal_for, with_signals

from rl_pipeline import (
    A2C,
    PPO,
    ActionSpec,
    Decisions,
    Endings,
    EnvSpec,
    PartSpec,
    Policy,
    Step,
    train,
)
from rl_pipeline.algos import losses
from rl_pipeline.algos.reuse import log_probs
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.fused import support
from rl_pipeline.backends.fused.activations import TANH, activate
from rl_pipeline.data.rollout import Bootstrap
from rl_pipeline.runs.checkpoint import load_checkpoint

GRADIENT_CASES = range(60)
MORE_THAN_AN_MLP = [("memory",), ("pictures",), ("memory", "pictures")]
OUT_OF_STEP = (
    "The fused backend no longer computes what autograd does. A default run uses the compiled copy"
    " of the losses in backends/fused/losses.py, so a change to one in algos/ has no effect until"
    " it is made there too. To try it out first, run with learner=autograd."
)


class Noise:
    """Random observations, rewards, masks and endings."""

    copies = 1

    def __init__(self, spec, agents, has_masks):
        self.spec, self.agents, self.has_masks = spec, np.arange(agents), has_masks

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)
        return Step(self.decisions())

    def see(self, count):
        parts = self.spec.observations.items()
        return {name: self.part(part, (count, *part.shape)) for name, part in parts}

    def part(self, part, shape):
        if part.dtype == "uint8":
            return self.rng.integers(3, 200, shape, np.uint8)
        return np.float32(self.rng.normal(1, 2, shape))

    def decisions(self):
        count, rng, mask = len(self.agents), self.rng, None
        if self.has_masks and self.spec.action.branches:
            masks = [rng.random((count, size)) < 0.6 for size in self.spec.action.branches]
            for each in masks:
                each[np.arange(count), rng.integers(each.shape[1], size=count)] = True
            mask = np.hstack(masks)
        return Decisions(self.agents, self.see(count), np.float32(rng.normal(size=count)), mask)

    def step(self, actions):
        ended = self.agents[self.rng.random(len(self.agents)) < 0.1]
        endings = Endings(ended, self.see(len(ended)), np.ones(len(ended), "f4"), ended % 2 == 0)
        return Step(self.decisions(), endings)


def random_pictures(pick):
    """Parts with at least one picture, and the model's keys for them."""
    kind = pick("own", "own", "simple", "nature_cnn", "match3", "fully_connected")
    side = {"simple": 21, "nature_cnn": 37}.get(kind, 8)
    choices = [
        PartSpec((3, side, side + 2), "uint8", layout="channels_first"),
        PartSpec((side + 1, side, 3), "uint8", layout="channels_last"),
        PartSpec((2, side, side, 2), "float32", layout="channels_last"),  # stacked frames
        PartSpec((1, side, side), "float32", layout="channels_first"),
    ]
    parts = {f"picture{index}": pick(*choices) for index in range(pick(1, 1, 2))}
    parts |= pick({}, {"bytes": PartSpec((5,), "uint8")})
    if kind != "own":
        return parts, {"vis_encode_type": kind, "encoder_hidden_size_list": pick([9], [16, 5])}
    kernels, strides = pick(([3], [2]), ([3, 2], [1, 2]), ([2, 2, 2], [2, 1, 1]))
    sizes = [pick(3, 16, 32) for _ in kernels] + pick([], [7])
    return parts, {"kernel_size": kernels, "stride": strides, "encoder_hidden_size_list": sizes}


def random_case(seed, single_step, has=()):
    """`has` may name "memory" and "pictures"."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    shapes = [pick((1,), (7,), (2, 3), (33,)) for _ in range(pick(1, 1, 3))] + pick([], [(0,)])
    action = pick(ActionSpec(1), ActionSpec(3), ActionSpec(0, (2,)), ActionSpec(2, (1, 4, 3)))
    parts = {f"part{index}": PartSpec(shape) for index, shape in enumerate(shapes)}
    model = {
        "obs_norm": pick(True, False),
        "obs_clip": 1 if seed % 3 else 10,
        "encoder_hidden_size_list": pick([], [1], [9], [16, 5], [8, 8, 8]),
        "activate_encoder_output": pick(True, True, False),
        "share_encoder": pick(True, False),
        "activation": pick("tanh", "relu", "elu", "silu"),
        "critic_activation": pick(None, "tanh"),
        **{f"{head}_head_layer_num": pick(0, 1, 2) for head in ("actor", "critic")},
        **{f"{head}_head_hidden_size": pick(3, 10) for head in ("actor", "critic")},
        "weight_init": "torch",
        "sigma_type": pick("fixed", "independent", "conditioned"),
        "log_std_bounds": pick((-5, 2), (-0.2, 0.0)),
        "bound_type": pick(None, "tanh"),
        "randn_clip_value": pick(10, 1),
    }
    n_sample = pick(1, 37, 200, 600, 1100)
    if "pictures" in has:
        pictures, keys = random_pictures(pick)
        parts = pick(pictures, parts | pictures, pictures | parts)
        model |= keys
        n_sample = pick(1, 37, 140, 270)
    if "memory" in has:
        model["memory_size"] = pick(2, 10, 64)
        model["memory_wiring"] = pick("parallel", "serial")
        model["sequence_length"] = pick(1, 3, 16, 200)
    spec = EnvSpec(parts, action)
    collect = {
        "n_sample": n_sample,
        "value_lambda": pick(None, 1),
        "reward_scaling": pick(True, False),
    }
    learn = {
        "batch_size": None if single_step else n_sample // pick(1, 2, 3) + 1,
        "optimizer": pick("adam", "rmsprop"),
        "betas": pick(None, (0.5, 0.9)),
        "eps": 1e-3,  # with less, a gradient that is only rounding error moves a weight in full
        "learning_rate": 2e-3,
        "value_weight": pick(0.5, 2),
        "entropy_weight": pick(0, 0.3),
        "adv_norm": pick("none", "minibatch", "rollout", "peak"),
        "centre_values": pick(True, False) and n_sample > 1,  # one centred step has no error left
        "value_norm": pick(True, False),
        "value_norm_type": pick("popart", "std"),
        "grad_clip_value": None if single_step else pick(None, 0.1),
    }
    kind = pick(PPO, PPO, A2C)
    if kind is PPO:
        learn["epoch_per_collect"] = 1 if single_step else 3
        learn |= {"clip_ratio": pick(0.2, 0.02), "value_clip": pick(None, 0.02)}
        learn |= {"recompute_adv": pick(True, False), "target_kl": pick(None, None, 2e-3)}
    torch.manual_seed(seed)
    policy, env = Policy(spec, **model), Noise(spec, pick(1, 6, 50), pick(True, False))
    signals = ["curiosity", "rnd"][: seed % 5] if seed % 5 < 3 else []
    for name in signals:
        policy.add_value_head(name)
    bootstrap = Bootstrap(keeps_all=bool(signals))
    rollout = collector_of(env, policy, n_sample, bootstrap).collect().experience
    for weight in policy.parameters():  # as after an earlier update, so that ratios are clipped
        weight.data += 0.02 * torch.randn_like(weight) * weight.requires_grad
    policy.keep_std_in_bounds()
    twins = []
    for own in (copy.deepcopy(policy), copy.deepcopy(policy)):
        torch.manual_seed(seed)
        learnt = [signal_for(name, own, epoch_per_collect=1, batch_size=None) for name in signals]
        twins.append(with_signals(kind, own, learnt, collect=collect, learn=learn))
    return env, rollout, *twins


@pytest.fixture(autouse=True)
def small_networks_get_a_shard_each(monkeypatch):
    monkeypatch.setattr("rl_pipeline.backends.fused.backend.WORTH_A_THREAD", 20_000)
    monkeypatch.setattr("rl_pipeline.backends.fused.backend.SHARD_WEIGHTS", 100)


def flat(tensors):
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors]).numpy()


def compare_one_step(seed, has=()):
    _, rollout, reference, twin = random_case(seed, True, has)
    expected = reference.update(rollout, Progress(0, 0))
    with on_backend("fused", twin, threads=2):
        metrics = twin.update(rollout, Progress(0, 0))
    assert metrics == approx(expected, rel=1e-3, abs=1e-4), OUT_OF_STEP
    wanted = flat(clipped_gradients(reference, expected).values())
    largest = float(np.abs(wanted).max())
    assert largest > 0
    gradient = flat(clipped_gradients(twin, metrics).values())
    assert gradient == approx(wanted, abs=1e-4 * largest), OUT_OF_STEP


@pytest.mark.parametrize("seed", GRADIENT_CASES)
def test_the_losses_and_gradients_are_autograds(seed):
    compare_one_step(seed)


@pytest.mark.parametrize("has", MORE_THAN_AN_MLP, ids="+".join)
@pytest.mark.parametrize("seed", range(300, 324))
def test_the_gradients_through_a_memory_and_convolutions_are_autograds(seed, has):
    compare_one_step(seed, has)


@pytest.mark.parametrize("name", dict(inspect.getmembers(losses, inspect.isfunction)))
def test_an_edit_to_any_loss_fails_that_test_with_an_explanation(monkeypatch, name):
    original = getattr(losses, name)
    monkeypatch.setattr(losses, name, lambda *arguments: 1.02 * original(*arguments))
    with pytest.raises(AssertionError, match="run with learner=autograd"):
        list(map(compare_one_step, GRADIENT_CASES))


def test_a_default_run_goes_through_the_loop_in_ppo_py(monkeypatch):
    def stop_after_three_steps(algorithm, metrics):
        return algorithm.update_metrics.optimizer_steps == 3

    monkeypatch.setattr(PPO, "has_passed_kl_limit", stop_after_three_steps)
    trainer, _ = fit(*BRIEF, *SHORT_RACE, "algo.learn.batch_size=8", backend="fused")
    assert trainer.algorithm.optimizer.steps == 3


def errors_after_two_updates(seed, has=()):
    """Of the weights, as a share of how far they moved, and of the optimiser's state."""
    _, rollout, reference, twin = random_case(seed, False, has)
    before = flat(reference.policy.parameters())
    with on_backend("fused", twin, threads=2) as fused:
        for progress in (Progress(0, 0), Progress(0, 1)):
            expected = reference.update(rollout, progress)
            assert fused.update(rollout, progress) == approx(expected, rel=0.02, abs=2e-3), seed
    assert twin.optimizer.steps == reference.optimizer.steps
    ours, theirs = (
        [
            flat(each.policy.parameters()) - before,
            flat(each.optimizer.momenta),
            flat(each.optimizer.squares),
        ]
        for each in (twin, reference)
    )
    assert np.abs(theirs[0]).max() > 1e-4
    return max(
        np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in zip(ours, theirs, strict=True)
    )


def test_the_weights_and_the_optimisers_state_after_two_updates_are_autograds():
    errors = sorted(map(errors_after_two_updates, range(100, 160)))
    # Now and then rounding puts one step on the other side of a clip's edge, or of ReLU's.
    assert errors[-4] < 1e-3
    assert errors[-1] < 0.05


@pytest.mark.parametrize("has", MORE_THAN_AN_MLP, ids="+".join)
def test_so_are_they_with_a_memory_and_convolutions(has):
    errors = sorted(errors_after_two_updates(seed, has) for seed in range(400, 408))
    assert errors[-2] < 1e-3
    assert errors[-1] < 0.05


@pytest.mark.parametrize("seed", range(500, 512))
def test_it_follows_the_observations_statistics_and_unrolls_a_memory_as_autograd_does(seed):
    has = [(), *MORE_THAN_AN_MLP][seed % 4]
    _, rollout, _, twin = random_case(seed, True, has)
    policy = twin.policy
    wider = {name: part + part // 4 for name, part in rollout.observations.items()}
    with on_backend("fused", twin, threads=2):
        for _ in range(2):
            ours = log_probs(policy, rollout, twin.backend)
            assert ours == approx(log_probs(policy, rollout), rel=1e-4, abs=1e-4)
            policy.inputs.merge(policy.inputs.measure(wider, rollout.complete_rows()))


def test_an_update_makes_no_second_copy_of_a_rollout_of_pictures(monkeypatch):
    spec = EnvSpec(
        dict.fromkeys(("picture", "other"), PartSpec((3, 40, 40), "uint8")), ActionSpec(1)
    )
    policy = Policy(spec, kernel_size=[8], stride=[8], encoder_hidden_size_list=[2])
    rollout = collector_of(Noise(spec, 50, False), policy, 2000).collect().experience
    algorithm = with_signals(PPO, policy, [], learn={"epoch_per_collect": 1, "batch_size": 100})
    monkeypatch.setattr(torch.Tensor, "index_select", None)  # tracemalloc sees only NumPy's copies
    with on_backend("fused", algorithm):
        algorithm.backend.prepare()
        tracemalloc.start()
        policy.inputs.measure(rollout.observations, rollout.complete_rows())
        algorithm.update(rollout, Progress(0, 0))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < rollout.observations["picture"].nbytes / 3


def test_a_subclass_gets_observations_of_its_own():
    class Mine(PPO):
        pass

    _, rollout, reference, _ = random_case(0, single_step=True)
    mine = with_signals(Mine, Policy(reference.policy.spec), [])
    batch = mine.make_batch(rollout, mine.reward_streams(rollout))
    batch.observations["part0"].zero_()
    assert not batch.observations["part0"].any()
    assert rollout.observations["part0"].any()


def test_room_is_made_for_the_sequences_that_there_are_and_not_for_the_longest_allowed():
    spec = vector_spec(8, continuous=1)
    policy = Policy(spec, memory_size=256, sequence_length=4096)
    rollout = collector_of(Noise(spec, 6, False), policy, 600).collect().experience
    with on_backend("fused", with_signals(PPO, policy, [])) as algorithm:
        ours = log_probs(policy, rollout, algorithm.backend)
        assert algorithm.backend._network.scratches[0].values.nbytes < 10e6
    assert ours == approx(log_probs(policy, rollout), abs=1e-4)


@pytest.mark.parametrize("seed", range(200, 240))
def test_it_acts_as_the_policy_does_from_the_same_draws(seed):
    has = [(), *MORE_THAN_AN_MLP][seed % 4]
    env, _, reference, twin = random_case(seed, True, has)
    env.agents = np.arange(300)
    decisions = env.reset(0).decisions
    size = reference.policy.settings.memory_size
    memory = np.float32(env.rng.normal(size=(300, size))) if size and seed % 3 else None
    with on_backend("fused", twin) as fused:
        for make_generator in (lambda: None, lambda: torch.Generator().manual_seed(3)):
            ours, theirs = (
                actor.act(decisions.observations, decisions.mask, make_generator(), memory)
                for actor in (fused.backend, reference.backend)
            )
            assert np.array_equal(ours.discrete, theirs.discrete)
            assert ours.continuous == approx(theirs.continuous, abs=1e-5)
            assert ours.log_prob == approx(theirs.log_prob, abs=1e-4)
            assert ours.memory == approx(theirs.memory, abs=1e-5)


def test_its_tanh_is_right_everywhere():
    points = np.float32([*np.linspace(-12, 12, 4001), 1e-20, -1e30])
    values = points.copy()
    numba.njit(lambda values: activate(TANH, values, values))(values)
    assert values == approx(np.tanh(points), abs=4e-7)


def test_sharing_the_shards_between_threads_changes_no_weight(monkeypatch):
    words = ["env=pendulum", "max_env_step=1", "algo.learn.batch_size=1024"]
    hashes = set()
    for cores in "123":
        monkeypatch.setenv("RL_PIPELINE_CORES", cores)
        hashes.add(fit(*words, "env.n_evaluator_episode=1")[0].policy.weights_sha256())
    assert len(hashes) == 1


@pytest.mark.parametrize("seed", range(600, 606))
def test_nor_does_it_with_a_memory_and_convolutions(monkeypatch, seed):
    monkeypatch.setattr("rl_pipeline.backends.fused.network.SHARD_PRODUCTS", 1)
    _, rollout, *twins = random_case(seed, True, MORE_THAN_AN_MLP[seed % 3])
    for algorithm, threads in zip(twins, (1, 3), strict=True):
        with on_backend("fused", algorithm, threads):
            algorithm.update(rollout, Progress(0, 0))
    assert twins[0].policy.weights_sha256() == twins[1].policy.weights_sha256()


def test_a_run_can_change_backends_when_it_is_resumed(cli):
    words = [*probe("Hybrid"), *BRIEF, "algo.learn.epoch_per_collect=1"]
    for folder, first, second in (("a", "auto", "autograd"), ("b", "autograd", "auto")):
        train(words, f"learner={first}", run_dir=folder)
        assert cli("resume", folder, "--trust", f"learner={second}", "max_env_step=128")[0] == 0
    a, b = (load_checkpoint(Path(folder, "checkpoints/latest.pt")).policy for folder in "ab")
    assert a.algorithm["optimizer"]["steps"] == 2
    assert flat(a.weights.values()) == approx(flat(b.weights.values()), rel=1e-4, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "path"),
    [
        ([], "fused path (an MLP on the CPU)"),
        (["learner=autograd"], "autograd path (learner=autograd)"),
        (["model=recurrent"], "fused path (an MLP and an LSTM on the CPU)"),
        (["algo.learn.critic_learning_rate=1e-3"], "autograd path (the critic has its own"),
        (["--config-dir", REPOSITORY / "examples/my_parts", "experiment=my_race"], "autograd path"),
    ],
)
def test_the_run_says_which_path_it_took_and_why(cli, words, path):
    assert path in cli(*BRIEF, *SHORT_RACE, "device=cpu", *words)[1]


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_default_settings_are_supported_and_a_key_that_is_not_listed_falls_back(algo):
    policy = Policy(vector_spec(continuous=1))
    settings = compose(f"algo={algo}").algo.arguments()
    assert support.why_unsupported(policy, settings) is None
    settings["learn"] = {**settings["learn"], "dual_clip": 3}
    assert "algo.learn.dual_clip=3" in support.why_unsupported(policy, settings)


def test_a_value_that_is_not_listed_falls_back(monkeypatch):
    monkeypatch.setitem(support.SUPPORTED, "model.activation", support.Only(("tanh",)))
    words = [*probe("Signal"), *BRIEF, "model.activation=relu"]
    summary = train(words, "device=cpu").summary
    assert summary["learner"] == "autograd"
    assert "model.activation=relu" in summary["learner_reason"]
