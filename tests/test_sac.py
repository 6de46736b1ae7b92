"""SAC against Stable-Baselines3's, by hand, on probe envs, and in a run."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    NO_PICTURES,
    REPOSITORY,
    comparable_metrics,
    compose,
    fit,
    probe,
    read_metrics,
    read_summary,
    vector_spec,
)
from probes import Aim
from pytest import approx  # noqa: PT013
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rl_pipeline import SAC, Policy, load_policy, train
from rl_pipeline.algos.schedules import START
from rl_pipeline.data.replay_batch import ReplayBatch, States
from rl_pipeline.models.distribution import Action, ActionDistribution, one_hot_choices
from rl_pipeline.runs.checkpoint import find_checkpoint, load_checkpoint

ORACLE = json.loads((REPOSITORY / "tests/data/sac_oracle.json").read_text())
SQUASHED = {"sigma_type": "conditioned", "bound_type": "squash", "obs_norm": False}
SMALL = [
    "algo=sac",
    "algo.collect.discount_factor=0.5",
    "algo.collect.buffer_init_steps=0",
    "algo.learn.steps_per_update=8",
    "algo.learn.batch_size=64",
    "algo.learn.learning_rate={start:2e-2,end:0}",
    "algo.learn.tau=0.2",
    "model.encoder_hidden_size_list=[16]",
    "max_env_step=1200",
    "eval.max_episode_steps=20",
]
NO_BONUS = ["algo.learn.entropy_weight=1e-6", "algo.learn.tune_entropy_weight=false"]


def states(values, mask=None):
    return States({"observation": values}, None, mask)


def as_stable_baselines3(sac):
    """Views of our weights, under its names and in its layout."""
    actor = sac.policy
    weights = {}
    for kind in ("weight", "bias"):
        mean, log_std = actor.get_parameter(f"actor_head.0.{kind}").detach().chunk(2)
        weights |= {f"actor.mu.{kind}": mean, f"actor.log_std.{kind}": log_std}
        for layer in (0, 2):
            ours = actor.get_parameter(f"actor_body.{layer + 1}.{kind}")
            weights[f"actor.latent_pi.{layer}.{kind}"] = ours.detach()
        for name, critic in (("critic", sac.critic), ("critic_target", sac.target_critic)):
            for number, layer in enumerate([*critic.hidden, critic.output]):
                for twin, each in enumerate(getattr(layer, kind).detach()):
                    weights[f"{name}.qf{twin}.{2 * number}.{kind}"] = each.T
    return weights


def test_losses_and_three_steps_equal_stable_baselines3s(monkeypatch):
    model = {"encoder_hidden_size_list": [5, 4], "activation": "relu", "log_std_bounds": [-20, 2]}
    policy = Policy(vector_spec(3, 2), **model, **SQUASHED)
    learn = {"tau": 0.3, "entropy_weight": 0.4, "critic_layer_norm": False}
    sac = SAC(policy, torch.Generator(), learn=learn)
    for optimizer in (sac.optimizer, sac.critic_optimizer, sac.entropy_optimizer):
        optimizer.learning_rate = 0.02
    weights = as_stable_baselines3(sac)
    assert weights.keys() == ORACLE["before"].keys()
    for name, weight in weights.items():
        weight.copy_(torch.tensor(ORACLE["before"][name]).view(weight.shape))

    def given(key):
        return torch.tensor(ORACLE[key]).view(len(ORACLE["rewards"]), -1)

    noise = iter(torch.tensor(ORACLE["noise"]).view(-1, *given("actions").shape))
    monkeypatch.setattr(ActionDistribution, "_noise", lambda self, generator: next(noise))
    batch = ReplayBatch(
        states(given("observations")),
        Action(given("actions"), given("actions")[:, :0].long()),
        states(given("next_observations")),
        given("rewards").T,
        0.9 * (1 - given("dones").T),
    )
    for theirs in ORACLE["logged"]:
        sac.gradient_step(batch)
        ours = sac.update_metrics.finish(START)
        assert ours["loss/value"] == approx(theirs["train/critic_loss"], rel=1e-4)
        assert ours["loss/policy"] == approx(theirs["train/actor_loss"], abs=1e-4)
        assert ours["loss/entropy_weight"] == approx(theirs["train/ent_coef_loss"], rel=1e-4)
        assert ours["train/entropy_weight"] == approx(theirs["train/ent_coef"], rel=1e-5)
    for name, weight in weights.items():
        assert weight.flatten().tolist() == approx(ORACLE["after"][name], abs=1e-4)


def test_the_target_and_the_entropy_loss_for_two_masked_branches_by_hand():
    policy = Policy(vector_spec(1, branches=(2, 3)), encoder_hidden_size_list=[], obs_norm=False)
    sac = SAC(
        policy, torch.Generator(), learn={"entropy_weight": 0.5, "target_branch_entropy": 0.2}
    )
    for layer, bias in (
        (policy.actor_head[0], torch.tensor([1.0, 3, 1, 1, 50]).log()),
        (sac.target_critic.output, torch.tensor([[[4.0, 8, 2, 0, 99]], [[9, 9, 0, 0, -99]]])),
    ):
        layer.weight.data.zero_()
        layer.bias.data = bias
    after = states(torch.zeros(1, 1), torch.tensor([[True, True, True, True, False]]))
    batch = ReplayBatch(after, None, after, torch.tensor([[1.0]]), torch.tensor([[0.5]]))

    # The choices have p = (1/4, 3/4) and (1/2, 1/2, 0), so the twins give (7 + 1) / 2 and 9 / 2.
    entropies = [math.log(4) / 4 + 3 * math.log(4 / 3) / 4, math.log(2)]
    assert sac.critic_target(batch).item() == approx(1 + 0.5 * (4 + 0.5 * sum(entropies)))
    loss = sac.entropy_weights.loss(sac.soft_action(after).entropies, after.mask)
    assert loss.item() == approx(math.log(0.5) * (sum(entropies) - 2 * 0.2 * math.log(2)))


def test_a_squashed_sample_has_the_log_probability_that_pytorch_gives_it():
    mean, log_std = torch.tensor([[0.5, -1.0]] * 5), torch.tensor([-1.0, 0.0])
    ours = ActionDistribution(mean, log_std, mean[:, :0], (), is_squashed=True)
    theirs = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    action = ours.sample(torch.Generator().manual_seed(0))
    expected = theirs.log_prob(action.continuous).sum(dim=1).tolist()
    assert ours.log_prob(action).tolist() == approx(expected, abs=1e-4)
    soft = ours.soft_action(torch.Generator().manual_seed(0))
    assert (-soft.entropies[:, 0]).tolist() == approx(expected, abs=1e-4)
    assert ours.mode().continuous.equal(mean.tanh())
    assert ours.log_prob(action._replace(continuous=torch.ones(5, 2))).isfinite().all()


@torch.no_grad()
def learnt_values(trainee, *observations):
    """Each stream's, for the likeliest action."""
    policy = trainee.policy
    parts = {"observation": torch.tensor(observations, dtype=torch.float32)}
    action = policy.distribution(parts).mode()
    choices = one_hot_choices(action, policy.spec.action.branches)
    critic = trainee.algorithm.critic
    values = critic(critic.encode(policy.inputs(parts), None), action.continuous, choices)
    return values.mean(dim=0).numpy()


@pytest.mark.parametrize(
    ("words", "truth"),
    [
        ([*probe("Constant"), "env.kwargs.length=3"], [1.75, 1.5, 1]),
        ([*probe("TwoRooms"), "env.max_episode_steps=1"], [1, 2]),
    ],
    ids=["an ending", "a time limit"],
)
def test_values_stop_at_an_ending_and_run_on_past_a_time_limit(words, truth):
    trainee, _ = fit(*SMALL, *NO_BONUS, *words)
    seen = [[number] for number in range(len(truth))]
    assert learnt_values(trainee, *seen)[0] == approx(truth, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Signal", "Aim", "Branches", "Hybrid"])
def test_every_kind_of_action_is_learnt(name):
    _, updates = fit(*SMALL, *probe(name))
    assert updates.evaluation.score > 0.85  # ignoring the signal gives 0.5 at most


@pytest.mark.slow
def test_a_picture_is_learnt():
    layers = ["model.kernel_size=[4]", "model.stride=[4]", "model.encoder_hidden_size_list=[4,8]"]
    assert fit(*SMALL, *probe("Glimpse"), *layers, "max_env_step=640")[1].evaluation.score == 1


@pytest.mark.slow
def test_it_learns_by_self_play():
    game = ["env=pettingzoo", "env.env_id=zoo_games:Higher", "env.evaluator_env_num=4"]
    _, updates = fit(*SMALL, *game, "self_play={save_steps:128,swap_steps:32}", "max_env_step=640")
    assert updates.evaluation.to_dict()["loss_rate"] == 0


@pytest.mark.long
def test_a_memory_is_learnt_under_a_mask():
    words = ["model.memory_size=32", "algo.collect.discount_factor=0.9", "max_env_step=2400"]
    words += ["algo.learn.entropy_weight=0.01", "model.encoder_hidden_size_list=[32]"]
    _, updates = fit(*SMALL, *probe("Recall"), *words, "env.n_evaluator_episode=50")
    assert updates.evaluation.score > 0.85  # with no memory, 5/12


def test_gradient_steps_wait_for_the_buffer_and_then_keep_to_their_ratio():
    words = ["algo.collect.buffer_init_steps=128", "algo.learn.steps_per_update=24"]
    _, updates = fit(*SMALL, *probe("Aim"), *words, "max_env_step=320")
    assert [each.metrics["train/gradient_steps"] for each in updates] == [0, 2, 3, 3, 2]


@pytest.mark.slow
def test_gail_alone_teaches_the_recorded_choice():
    signs = np.resize([-1, 1], 200)
    recorded = {"states": np.float32(1000 + signs[:, None]), "actions": np.int64(signs > 0)}
    np.savez("demos.npz", **recorded, traj_lengths=np.ones(200, int))
    words = ["reward.gail.demos=demos.npz", "reward.weights.env=0", "reward.gail.batch_size=64"]
    _, updates = fit(*SMALL, *probe("Signal"), *words)
    assert updates.evaluation.score > 0.85


def test_a_signal_has_its_own_values_and_discount():
    rnd = "reward.rnd={episodic:true,discount_factor:0.9,learning_rate:0,obs_scaling:none}"
    trainee, _ = fit(*SMALL, *NO_BONUS, *probe("TwoRooms"), "env.max_episode_steps=5", rnd)
    # Every step is as novel as every other, so a balanced reward is 1.
    assert learnt_values(trainee, [1])[:, 0] == approx([2, 10], rel=0.1)


def test_actions_that_are_not_squashed_are_refused(refused):
    assert "model.bound_type=squash" in refused("algo=sac", *probe("Aim"), "model.bound_type=null")


def test_each_policy_gets_the_model_of_its_own_algorithm():
    scene = ["env=unity", "env.executable=editor", "model.activation=elu"]
    usual = {algo: compose(*scene, f"algo={algo}").model for algo in ("ppo", "sac")}
    for run, own in (("ppo", "sac"), ("sac", "ppo")):
        config = compose(
            *scene, f"algo={run}", f"policies.A.algo={own}", "policies.B.model=recurrent"
        )
        assert config.of_policy("A").model == usual[own]
        assert config.of_policy("B").model.bound_type == usual[run].bound_type


@pytest.mark.slow
def test_cloning_a_keyboards_actions_leaves_the_policy_room_to_move():
    signs = np.resize([-1, 1], (128, 1)).astype(np.float32)
    pushes = np.where(signs > 0, Aim.action_space.high, Aim.action_space.low)
    np.savez("demos.npz", states=1000 + signs, actions=pushes, traj_lengths=np.ones(128, int))
    words = ["cloning={demos:demos.npz,steps:0}", "algo.learn.steps_per_update=1000"]
    trainee, _ = fit(*SMALL, *probe("Aim"), *words, "max_env_step=960")
    mean = trainee.policy.distribution({"observation": torch.tensor([[999.0], [1001]])}).mean
    assert (mean.flatten() * torch.tensor([-1, 1]) - 3.5).abs().max() < 2


def test_a_time_limit_does_not_open_the_forbidden_choices():
    words = ["env.max_episode_steps=1", "algo.learn.entropy_weight=1"]
    _, updates = fit(*SMALL, *NO_BONUS, *probe("Fenced"), *words)
    assert updates[-1].metrics["value/mean"] == approx(2, abs=0.05)  # with no entropy to pay for


def test_a_scheduled_reward_weight_is_said_to_lag(caplog):
    fit(*SMALL, *probe("Aim"), "max_env_step=64", "reward.weights.step={start:1,end:0}")
    assert "keeps each reward as it was paid" in caplog.text


@pytest.mark.parametrize(
    "change", [[], ["algo.learn.critic_layer_norm=false"], ["reward.rnd={strength:0.1}"]]
)
def test_init_from_takes_the_critics_or_says_that_it_cannot(caplog, change):
    first = train(RUN)
    trainee, _ = fit(*RUN, f"init_from={first.path}", "algo.learn.learning_rate=0", *change)
    saved = load_checkpoint(find_checkpoint(first.path)).policy.algorithm
    sac = trainee.algorithm
    taken = [
        torch.equal(sac.critic.hidden[0].weight, saved["critic"]["hidden.0.weight"]),
        torch.equal(sac.entropy_weights.log_weights, saved["entropy_weights"]["log_weights"]),
    ]
    assert taken == [not change] * 2
    assert ("has no SAC critics" in caplog.text) == bool(change)


def test_an_entropy_weight_that_is_not_tuned_follows_the_config_after_a_resume():
    policy = Policy(vector_spec(1, 1), **SQUASHED)
    saved = SAC(policy, torch.Generator(), learn={"entropy_weight": 0.5}).state_dict()
    for is_tuned, weight in ((True, 0.5), (False, 0.1)):
        sac = SAC(
            policy,
            torch.Generator(),
            learn={"entropy_weight": 0.1, "tune_entropy_weight": is_tuned},
        )
        sac.load_state_dict(saved)
        assert sac.entropy_weights.log_weights.exp().item() == approx(weight)


RUN = [*SMALL, *probe("Hybrid"), *NO_PICTURES, "max_env_step=256", "env.n_evaluator_episode=2"]


@pytest.mark.slow
def test_a_race_resumes_bit_for_bit_with_its_buffer_and_its_signal(cli):
    words = [*SMALL, *NO_PICTURES, "env.physics.time_limit=2", "env.collector_env_num=4"]
    words += ["env.n_evaluator_episode=4", "max_env_step=384", "reward.rnd={batch_size:16}"]
    words += ["algo.collect.buffer_size=200", "eval.every_env_steps=0", "log.every_env_steps=1"]

    def fail(event):
        if event.env_steps >= 256:
            raise KeyboardInterrupt

    train(words, run_dir="whole")
    with pytest.raises(KeyboardInterrupt):
        train(words, callbacks=[fail], run_dir="broken")
    assert cli("resume", "broken")[0] == 0
    assert read_summary("broken")["weights_sha256"] == read_summary("whole")["weights_sha256"]
    assert comparable_metrics("broken") == comparable_metrics("whole")


def test_the_buffer_is_saved_with_a_best_checkpoint_too():
    steps = []

    def look(event):
        file = Path("run/checkpoints/replay.pt")
        steps.append(file.exists() and torch.load(file)["steps"])

    train(
        RUN,
        "checkpoint.every_env_steps=0",
        "eval.every_env_steps=128",
        callbacks=[look],
        run_dir="run",
    )
    assert steps == [False, False, 128, 128]


@pytest.mark.parametrize("fate", ["unsaved", "damaged"])
def test_a_run_goes_on_without_its_buffer_and_says_so(cli, fate):
    run = train(RUN, f"algo.collect.save_replay_buffer={fate != 'unsaved'}", run_dir="run")
    file = Path("run/checkpoints/replay.pt")
    assert file.exists() == (fate == "damaged")
    if file.exists():
        file.write_bytes(file.read_bytes()[:-50])
    status, _, warnings = cli("resume", "run", "max_env_step=320", "--trust")
    assert status == 0
    assert "no saved replay buffer" in warnings
    assert read_metrics("run")[-1]["replay/steps"] == 64
    assert load_policy(run).act_batch([[1001.0]])[1] is None  # the policy's own critic is untrained
