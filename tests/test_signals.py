"""Curiosity, RND and GAIL: their maths by hand, their value heads, and their place in a run."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    BRIEF,
    collector_of,
    compose,
    fit,
    identity_critic,
    probe,
    read_metrics,
    vector_spec,
    write,
)
from probes import Scripted, scripted_step
from pytest import approx  # noqa: PT013
from reward_models import fix_the_draws, signal_for, transitions, with_signals

from rl_pipeline import PPO, Policy, train
from rl_pipeline.algos.metrics import UpdateMetrics
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.data.rollout import Bootstrap
from rl_pipeline.runs.folder import RunFolder

ONE_UNIT = {"encoder_hidden_size_list": [1], "obs_scaling": "none"}
LINEAR = 40.0  # from here up, silu(x) is x


def set_weights(model, weights):
    """The rest become 0."""
    state = {name: torch.zeros_like(each) for name, each in model.state_dict().items()}
    for name, value in weights.items():
        state[name] += torch.tensor(value)
    model.load_state_dict(state)


def test_rnd_by_hand():
    model = signal_for("rnd", Policy(vector_spec(1, 1)), **ONE_UNIT).model
    shifted = {"predictor.1.bias": LINEAR, "target.1.bias": LINEAR}
    set_weights(model, shifted | {"predictor.1.weight": 1.0, "target.1.weight": 3.0})
    steps = model.steps(transitions(before=[5, 5], after=[1, -2], continuous=[[0], [0]]))
    assert model.reward(steps).tolist() == approx([4, 16])  # (x - 3x)^2, where the step led
    assert model.loss(steps)[0].item() == approx(10)


@pytest.mark.parametrize("forward_trains_features", [False, True])
def test_curiosity_by_hand(forward_trains_features):
    policy = Policy(vector_spec(1, 1, (2,)))
    settings = ONE_UNIT | {"forward_trains_features": forward_trains_features}
    model = signal_for("curiosity", policy, **settings).model
    # The features are x + 40. They are predicted to move by the push, and by 2 for choice 1.
    weights = {"body.1.weight": 1.0, "body.1.bias": LINEAR, "forward_model.2.weight": 1 / 256}
    weights |= {"forward_model.0.weight": [1.0, 1, 0, 2]}
    set_weights(model, weights | {"inverse_model.2.bias": [0.5, 0, math.log(3)]})
    # The game gets a push of 4 as 1.
    steps = model.steps(transitions([0, 1], [2, 0], continuous=[[4], [-0.5]], discrete=[[0], [1]]))

    errors = [0.5 * (1 - 2) ** 2, 0.5 * (2.5 - 0) ** 2]
    assert model.reward(steps).tolist() == approx(errors, abs=1e-3)
    inverse = (0.25 + 1) / 2 + (math.log(4) + math.log(4 / 3)) / 2
    loss, metrics = model.loss(steps)
    assert float(metrics["inverse_loss"]) == approx(inverse)
    assert loss.item() == approx(10 * (0.2 * np.mean(errors) + 0.8 * inverse), abs=1e-3)
    # 2 x mean(error x (x - x')), since this inverse model ignores the features.
    [slope] = torch.autograd.grad(loss, model.body[1].weight)
    assert slope.item() == approx((-1 * -2 + 2.5 * 1) * forward_trains_features, abs=1e-3)


def test_curiosity_measures_an_error_against_the_usual_one_for_its_choice():
    model = signal_for("curiosity", Policy(vector_spec(1, 0, (3,)))).model
    steps = transitions([0] * 4, discrete=[[0], [0], [2], [2]])
    adjusted = model.adjusted(np.float32([0, 2, 19, 19]), steps)
    assert adjusted.tolist() == approx([0, 2 * 10 / 1.5, *[19 * 10 / 19.5] * 2])


@pytest.mark.parametrize(("settings", "paid"), [({}, 6), ({"cap": None}, 900)])
def test_curiosity_pays_a_respawn_no_more_than_three_median_steps(settings, paid):
    model = signal_for("curiosity", Policy(vector_spec(1, 1)), **settings).model
    steps = transitions([0] * 3, continuous=[[0]] * 3)
    assert model.adjusted(np.float32([1, 900, 2]), steps).tolist() == [1, paid, 2]


@pytest.mark.parametrize(
    ("penalty", "size"), [("flat_logit", 1 + 4), ("unit_slope", (0.25 * math.hypot(1, 2) - 1) ** 2)]
)
def test_gail_by_hand(monkeypatch, penalty, size):
    expert = transitions([math.log(3)], continuous=[[0.0]])
    settings = ONE_UNIT | {"penalty_weight": 7, "penalty": penalty}
    model = signal_for("gail", Policy(vector_spec(1, 1)), expert, **settings).model
    weights = {"body.1.weight": [1.0, 2], "body.1.bias": LINEAR}
    set_weights(model, weights | {"output.weight": 1.0, "output.bias": -LINEAR})
    fix_the_draws(monkeypatch, share=0.5, noise=0.0)
    # The logit is x + 2a. So D is 1/4 for this step, 3/4 for the expert's, and 1/2 between them.
    steps = model.steps(transitions([-2 - math.log(3)], continuous=[[1.0]]))

    assert model.reward(steps).item() == approx(-math.log(0.75), abs=1e-5)
    expected = -2 * math.log(0.75) + 7 * size
    assert model.loss(steps)[0].item() == approx(expected, abs=1e-4)
    assert model.reward(model.steps(transitions([99], continuous=[[0]]))).item() == approx(16.118)


@pytest.mark.parametrize(("recorded_length", "lost"), [(1, 0), (2, 0), (8, 0.75 * 4)])
def test_gail_charges_for_an_ending_only_if_the_experts_episodes_are_longer(recorded_length, lost):
    policy = identity_critic(vector_spec(1, 1))
    rollout, _ = two_steps_and_an_ending(policy)
    expert = transitions([0] * recorded_length, continuous=[[0]] * recorded_length)
    signal = signal_for("gail", policy, expert, discount_factor=0.75)
    signal.model.reward = lambda steps: torch.ones(len(steps.transitions.row))
    # Every step pays 1, which is the mean. The discount's horizon is 4 steps.
    assert signal.update(rollout, UpdateMetrics()).reward[:2].tolist() == approx([0, -lost])


def test_gails_bottleneck_by_hand(monkeypatch):
    settings = ONE_UNIT | {"use_vail": True, "use_actions": False, "penalty_weight": 0}
    model = signal_for("gail", Policy(vector_spec(1, 1)), transitions([0.2]), **settings).model
    weights = {"body.1.weight": 1.0, "body.1.bias": LINEAR, "output.weight": 1 / 128}
    weights |= {"bottleneck.mean.weight": 1.0, "bottleneck.mean.bias": -LINEAR}
    set_weights(model, weights | {"bottleneck.std": 2.0, "bottleneck.kl_weight": 0.01})
    fix_the_draws(monkeypatch, share=0.5, noise=0.25)
    steps = model.steps(transitions([0.0]))  # each of the code's 128 means is x

    assert model.reward(steps).item() == approx(math.log(2))  # with no noise
    kl = 128 * (4 - math.log(4) - 1 + 0.5 * 0.2**2)
    cross_entropy = math.log1p(math.exp(0.5)) + math.log1p(math.exp(-0.7))
    assert model.loss(steps)[0].item() == approx(cross_entropy + 0.01 * (kl - 0.5), rel=1e-4)
    assert model.bottleneck.kl_weight.item() == approx(0.01 + 5e-4 * (kl - 0.5), rel=1e-4)


def two_steps_and_an_ending(policy, **signal_settings):
    """An agent sees 1, 2 and at its true ending 3, and is paid 5. RND's reward is what it sees."""
    script = [
        scripted_step([(0, 1, 0)]),
        scripted_step([(0, 2, 0)]),
        scripted_step([(0, 9, 0)], ended=[(0, 3, 5, False)]),
    ]
    collector = collector_of(Scripted(policy.spec, script), policy, 2, Bootstrap(keeps_all=True))
    signal = signal_for("rnd", policy, discount_factor=0.5, **ONE_UNIT, **signal_settings)
    signal.model.reward = lambda steps: (
        steps.after["observation"][:, 0] + 0 * signal.model.predictor[1].bias
    )
    return collector.collect().experience, signal


@pytest.mark.parametrize(
    ("settings", "returns", "weight"),
    [
        # Rewards of 0.2 and 0.3, less their mean. The last observation is worth 2 x 3.
        ({"balanced": False}, [-0.05 + 0.5 * 3.05, 0.05 + 0.5 * 6], 1),
        ({"balanced": False, "episodic": True}, [0.2 + 0.5 * 0.3, 0.3], 1),
        # Rewards of 2 and 3 over their root mean square. The env's advantages have a std of 0.5.
        ({"episodic": True}, np.array([3.5, 3]) / math.sqrt(6.5), None),
    ],
)
def test_the_advantage_is_the_envs_plus_the_signals_by_hand(settings, returns, weight):
    policy = identity_critic(vector_spec(1, 1))
    rollout, signal = two_steps_and_an_ending(policy, strength=0.1, **settings)
    collect = {"discount_factor": 1, "gae_lambda": 1}
    algorithm = with_signals(PPO, policy, [signal], collect=collect, learn={"value_norm": False})
    head = policy.signal_heads["rnd"]
    head.output.weight.data.fill_(2.0)
    batch = algorithm.make_batch(rollout, algorithm.reward_streams(rollout))

    assert batch.returns.tolist() == [5, 5]  # the env's stream stops at the ending
    [target] = batch.signal_targets
    assert head.value_scale.restore(target.returns).tolist() == approx(returns, abs=1e-5)
    of_signal = np.array(returns) - [2, 4]
    weight = weight or 0.1 * 0.5 / of_signal.std()
    assert batch.advantage.tolist() == approx([4, 3] + weight * of_signal, abs=1e-5)


def test_with_no_env_reward_its_critic_adds_nothing_to_the_advantage():
    policy = identity_critic(vector_spec(1, 1))
    rollout, signal = two_steps_and_an_ending(policy, strength=1, balanced=False, episodic=True)
    rollout["reward"][:] = 0
    algorithm = with_signals(PPO, policy, [signal], False, collect={"gae_lambda": 1})
    batch = algorithm.make_batch(rollout, algorithm.reward_streams(rollout))
    assert batch.advantage.tolist() == approx([3.5, 3])


def test_unbalanced_curiosity_pays_at_most_1():
    policy = identity_critic(vector_spec(1, 1))
    rollout, _ = two_steps_and_an_ending(policy)
    signal = signal_for("curiosity", policy, strength=1e9, balanced=False, episodic=True)
    assert signal.update(rollout, UpdateMetrics()).reward[rollout.complete_rows()].tolist() == [
        1,
        1,
    ]


@pytest.mark.parametrize(
    "words", [["algo=ppo"], ["algo=poca"], ["algo.learn.critic_learning_rate=0.01"]]
)
def test_each_head_learns_its_own_stream_at_its_own_discount(monkeypatch, words):
    monkeypatch.setattr(
        "rl_pipeline.algos.signals.rnd.RND.reward",
        lambda model, steps: 2 + 0 * model.predictor(steps.after)[:, 0],
    )
    signal = "reward.rnd={strength:1,balanced:false,episodic:true,discount_factor:0.5}"
    words = [*probe("Timeless"), *BRIEF, signal, "algo.collect.discount_factor=0.8", *words]
    words += ["env.max_episode_steps=9", "max_env_step=2560", "algo.learn.learning_rate=0.01"]
    metrics = fit(*words)[1][-1].metrics
    assert (metrics["value/mean"], metrics["rnd/value_mean"]) == approx((5, 4), rel=0.05)


@pytest.mark.parametrize("name", ["curiosity", "rnd", "gail"])
def test_a_signal_is_the_same_at_any_scale_of_observation(name):
    rng = np.random.default_rng(0)
    seen = np.c_[rng.normal(size=(120, 2)), np.ones(120)]
    rewards = []
    for scale, offset in [(1, 0), (1e6, 0), (0.01, 0), (2, 100)]:
        before, after, recorded = np.split(scale * seen + offset, 3)
        actions = {"continuous": seen[:40, :1]}
        torch.manual_seed(0)
        expert = transitions(recorded, **actions)
        model = signal_for(name, Policy(vector_spec(3, 1)), expert).model
        steps = transitions(before, after, **actions)
        model.update_statistics(steps)
        rewards.append(model.reward(model.steps(steps)).detach().numpy())
    assert rewards[0].std() > 0
    assert all(each == approx(rewards[0], rel=0.01) for each in rewards[1:])


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_what_has_been_seen_comes_to_pay_less_than_what_has_not(name):
    torch.manual_seed(0)
    policy = Policy(vector_spec(1, 1))
    script = [scripted_step([(0, tick % 3, 0)]) for tick in range(33)]
    collector = collector_of(Scripted(policy.spec, script), policy, 32, Bootstrap(keeps_all=True))
    signal = signal_for(name, policy, epoch_per_collect=100)
    signal.update(collector.collect().experience, UpdateMetrics())
    steps = signal.model.steps(transitions([0, 0], [1, -2], continuous=[[0], [0]]))
    seen, unseen = signal.model.reward(steps).tolist()
    assert unseen > 10 * seen


def write_demos(path="demos.npz", episodes=100):
    """Perfect play of probes.Hybrid."""
    sign = np.resize([-1.0, 1.0], (episodes, 1))
    actions = np.c_[15 + 3 * sign, sign > 0]
    np.savez(path, states=1000 + sign, actions=actions, traj_lengths=np.ones(episodes))
    return path


@pytest.mark.parametrize(
    "words", [[], ["reward.gail.use_vail=true"], ["algo=a2c", "algo.learn.learning_rate=5e-4"]]
)
@pytest.mark.long
def test_gail_alone_teaches_what_the_recordings_do(words):
    gail = ["reward=gail", "reward.weights.env=0", f"reward.gail.demos={write_demos()}"]
    brief = ["max_env_step=10_000", "algo.collect.n_sample=200", "algo.learn.learning_rate=3e-3"]
    brief += ["algo.learn.batch_size=50", "reward.gail.batch_size=100", "model.initial_log_std=-1"]
    _, updates = fit(*probe("Hybrid"), *gail, *brief, *words, backend="fused")
    assert updates.scores[-1] > 0.85


def test_all_three_are_logged_apart_and_leave_the_score_and_the_saved_policy_alone(cli):
    signals = ["reward.curiosity=true", "reward.rnd=true", f"reward.gail.demos={write_demos()}"]
    frozen = [*probe("Hybrid"), *BRIEF, "algo.learn.learning_rate=0", "model.obs_norm=false"]
    run = train(frozen, signals, run_dir="run")
    plain = train(frozen)
    assert (run.summary["learner"], run.summary["eval"]) == ("fused", plain.summary["eval"])
    [row], [plain_row] = read_metrics(run.path), read_metrics(plain.path)
    for key in ("episode/score_mean", "train/reward_mean"):
        assert row[key] == plain_row[key]
    for name in ("curiosity", "rnd", "gail"):
        assert row[f"{name}/raw_reward"] > 0
        assert row[f"{name}/advantage_std"] > 0

    Path("demos.npz").unlink()  # only training needs them
    assert cli("evaluate", "run", "--trust")[0] == 0
    assert cli("export", "run", "--to", "onnx", "--out", "model.onnx")[0] == 0
    assert not fit(*frozen, "init_from=run")[0].policy.signal_heads
    assert fit(*frozen, "reward=rnd", f"init_from={plain.path}")[0].policy.signal_heads


def test_a_strength_of_0_is_the_run_without_the_signal():
    words = [*probe("Hybrid"), *BRIEF]
    off = ["reward.rnd.strength=0", "reward.gail={strength:0,demos:nowhere}"]
    assert fit(*words, *off)[0].policy.weights_sha256() == fit(*words)[0].policy.weights_sha256()


def test_a_signal_is_switched_on_by_its_option_or_by_any_of_its_keys():
    by_option = compose("env=cartpole", "reward=curiosity")
    assert compose("env=cartpole", "reward.curiosity=true").reward == by_option.reward
    race = compose("reward=race_sparse", "reward.rnd.strength=2")
    assert (race.signals["rnd"].strength, race.reward.weights["checkpoint"]) == (2, 1.5)
    assert not compose("reward=rnd", "reward.rnd=false").signals


def test_a_comparison_names_the_signal_and_not_each_of_its_keys(cli):
    for switch in ("false", "true"):
        train("env=cartpole", BRIEF, f"reward.rnd={switch}", run_dir=f"runs/{switch}")
    out = cli("compare", "runs")[1]
    assert ("rnd=true" in out.lower(), "strength" in out) == (True, False)


def test_switching_on_a_signal_that_is_on_keeps_its_settings(cli):
    file = write("e.yaml", "reward: {rnd: {learning_rate: 0.01}}")
    for switch in ("reward.rnd=true", {"reward": {"rnd": True}}):
        assert compose(f"experiment={file}", switch).reward.rnd.learning_rate == 0.01
    train("env=cartpole", BRIEF, "reward.rnd.learning_rate=0.01", run_dir="run")
    assert cli("resume", "run", "max_env_step=128", "reward.rnd=true")[0] == 0
    assert RunFolder(Path("run")).read_config()["reward"]["rnd"]["learning_rate"] == 0.01


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["reward=gail"], "reward.gail.demos needs a value"),
        (["reward.gail.demos=nowhere"], "reward.gail.demos: there is no file or folder"),
        (["cloning.demos=nowhere"], "cloning.demos: there is no file or folder"),
        (["cloning.demos=demos.npz"], "demos.npz does not fit"),
        (["reward.rnd.strenght=1"], "Did you mean reward.rnd.strength?"),
        (["reward=rnd", "algo=bc", "algo.demos=demos.npz"], "algo=bc does not play"),
        (["cloning.demos=demos.npz", "env.horizon_steps=2"], "action chunks"),
    ],
)
def test_a_mistake_is_named(refused, words, message):
    write_demos()
    assert message in refused("env=cartpole", *BRIEF, *words)


def test_an_env_that_gives_no_final_observation_is_warned_of(caplog):
    policy = identity_critic(vector_spec(1, 1))
    script = [scripted_step([(0, 1, 0)]), scripted_step([(0, 1, 0)], ended=[(0, 3, 5, False)])]
    script[1].endings.observations = {}
    algorithm = with_signals(PPO, policy, [signal_for("rnd", policy)])
    collector = collector_of(Scripted(policy.spec, script), policy, 1, algorithm.bootstrap)
    assert algorithm.update(collector.collect().experience, Progress(0, 0))["train/grad_norm"] > 0
    assert "no observation after any step" in caplog.text
