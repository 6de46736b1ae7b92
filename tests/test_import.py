"""ML-Agents trainer configs as experiments."""

import math
from pathlib import Path

import pytest
from builds import QUICK, Build
from helpers import BRIEF, SAMPLES, compose, fit, needs_samples, probe, write
from recordings import signal_records, write_demo

from rl_pipeline.config.schedules import Schedule

pytestmark = pytest.mark.slow

TRAINER = """\
# Réglages de la balle
default_settings:
  hyperparameters: {batch_size: 64, learning_rate_schedule: constant}
  max_steps: 1e6
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {buffer_size: 12000, beta: 1e-3, beta_schedule: linear, lambd: 0.9}
    network_settings: {normalize: true, hidden_units: 32, num_layers: 3, memory: null}
    reward_signals:
      extrinsic: {gamma: 0.9, strength: 2}
    threaded: true
env_settings: {env_path: Builds/Ball, num_envs: 3, seed: 7, env_args: [--title, "${x}", 5]}
environment_parameters:
  mass: 2
  scale: {sampler_type: constant, sampler_parameters: {value: 1.5}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_imported_config_has_the_same_meaning(cli, encoding):
    file = write("ball.yaml", TRAINER.replace("\n", " \r\n"), encoding)
    status, out, _ = cli("import", file, "--out", "new/ball.yaml")
    assert status == 0
    assert out.startswith("Wrote")

    config = compose("experiment=new/ball.yaml")
    collect, learn, model, env = config.algo.collect, config.algo.learn, config.model, config.env
    assert (config.max_env_step, config.seed, config.reward.weights["env"]) == (10**6, 7, 2)
    assert (collect.n_sample, collect.discount_factor, collect.gae_lambda) == (12000, 0.9, 0.9)
    assert (learn.batch_size, learn.epoch_per_collect, learn.adv_norm) == (64, 3, "rollout")
    assert (learn.learning_rate, learn.clip_ratio, learn.value_clip) == (3e-4, 0.2, None)
    assert (learn.entropy_weight, learn.grad_clip_value) == (Schedule(start=1e-3, end=1e-5), None)
    assert (model.encoder_hidden_size_list, model.activation) == ([32, 32, 32], "silu")
    assert math.exp(model.initial_log_std) == pytest.approx(1 / 3, rel=1e-3)
    assert (config.listed_behaviors, env.collector_env_num, env.no_graphics) == (["Ball"], 3, False)
    assert config.of_behavior("Ball").algo == config.algo
    assert config.of_behavior("Unlisted").algo.collect.n_sample == 10240
    assert (env.executable, env.args) == (
        str(Path("Builds/Ball").absolute()),
        ["--title", "${x}", "5"],
    )
    assert env.parameters == {"mass": 2, "scale": 1.5}


def test_schedules_are_linear_by_default_and_no_path_means_the_editor(cli):
    cli("import", write("t.yaml", "behaviors: {Ball: null}"), "--out", "e.yaml")
    config = compose("experiment=e.yaml")
    assert config.algo.learn.clip_ratio == Schedule(start=0.2, end=0.1)
    assert config.algo.learn.learning_rate == Schedule(start=3e-4, end=1e-10)
    assert config.env.executable == "editor"


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("behaviors: {A: {}, B: {trainer_type: dqn}}", [], "dqn is not supported"),
        ("behaviors: {Ball: {}}", ["--behavior", "Bal"], "Did you mean Ball?"),
        ("behaviors: {A: {hyperparameters: {lamda: 1}}}", [], "hyperparameters.lambd?"),
        ("behaviors: {A: {max_steps: lots}}", [], "behaviors.A.max_steps='lots'"),
        ("behaviors: {A: {}, B: {reward_signals: {gail: {}}}}", [], "needs a demo_path"),
        ("behaviors: {A: {}}\nenvironment_parameters: {g: high}", [], "parameters.g='high'"),
        ("default: {trainer: ppo}", [], "old flat format"),
        ("", [], "not an ML-Agents trainer config"),
        ("behaviors: {A: {}}", ["--out", "t.yaml"], "the file being imported"),
    ],
)
def test_what_cannot_be_imported_is_refused_and_nothing_is_written(refused, text, words, message):
    assert message in refused("import", write("t.yaml", text), "--out", "e.yaml", *words)
    assert not Path("e.yaml").exists()
    assert Path("t.yaml").read_text() == text


@needs_samples
@pytest.mark.parametrize(
    ("name", "words"),
    [("angry_ai_multi_behaviour", ["--behavior", "WalkSpot"]), ("dungeon_curriculum", [])],
)
def test_a_real_config_is_imported_and_trains(cli, name, words):
    assert cli("import", SAMPLES / f"trainer-yaml/{name}.yaml", "--out", "e.yaml", *words)[0] == 0
    build = Build("signal", names=[f"{compose('experiment=e.yaml').env.behavior}?team=0"])
    small = ["max_env_step=64", "algo.collect.n_sample=64", "env.evaluator_env_num=0"]
    _, [update] = fit("experiment=e.yaml", build.word, *small)
    assert update.metrics["train/grad_norm"] > 0


def test_memory_samplers_and_lessons_are_converted(cli):
    text = """
behaviors: {A: {network_settings: {memory: {memory_size: 32}}}}
environment_parameters:
  g: {sampler_type: gaussian, sampler_parameters: {mean: 9, st_dev: 2}}
  size:
    curriculum:
      - name: Small
        value: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 5]]}}
        completion_criteria: {behavior: A, measure: progress, threshold: 0.2, require_reset: true}
      - {name: Large, value: {sampler_type: uniform, sampler_parameters: {max_value: 7}}}
"""
    assert cli("import", write("t.yaml", text), "--out", "e.yaml")[0] == 0
    config = compose("experiment=e.yaml")
    assert (config.model.memory_size, config.model.sequence_length) == (32, 64)
    small, large = config.env.parameters["size"].lessons
    assert (small.value.ranges, large.value.uniform) == ([(1, 2), (4, 5)], (0, 7))
    assert (small.until.progress, small.until.reset, small.until.smoothing) == (0.2, True, True)
    assert config.env.parameters["g"].gaussian == (9, 2)


IMITATION = """
behaviors:
  Ball:
    reward_signals:
      gail: {demo_path: mes démos, strength: 0.3, use_vail: true, encoding_size: 9}
      rnd: {gamma: 0.9, network_settings: {num_layers: 3, normalize: true}}
    behavioral_cloning: {demo_path: mes démos, steps: 500, batch_size: 7}
"""


def test_signals_and_cloning_are_imported_without_their_recordings(cli):
    assert cli("import", write("t.yaml", IMITATION), "--out", "e.yaml")[1].startswith("Wrote")
    config = compose("experiment=e.yaml")
    gail, rnd, cloning = config.reward.gail, config.reward.rnd, config.cloning
    assert not config.has_reward_terms  # it lists no extrinsic signal
    assert (gail.strength, gail.use_actions, gail.use_vail, gail.balanced) == (
        0.3,
        False,
        True,
        False,
    )
    assert (gail.encoder_hidden_size_list, gail.obs_scaling) == ([9, 9], "none")
    assert (rnd.encoder_hidden_size_list, rnd.obs_scaling) == ([128] * 3, "std")
    assert (rnd.discount_factor, rnd.learning_rate, rnd.batch_size) == (0.9, 1e-4, None)
    assert (cloning.steps, cloning.batch_size, cloning.samples_per_update) == (500, 7, None)
    assert cloning.epoch_per_collect == 3
    assert cloning.demos == gail.demos == str(Path("mes démos").absolute())

    write_demo("mes démos/ball.demo", signal_records(100))
    _, updates = fit("experiment=e.yaml", *QUICK[1:], Build("signal").word)
    assert {"gail/kl", "rnd/loss", "cloning/loss"} <= updates[0].metrics.keys()


def test_drop_unsupported_leaves_out_what_has_no_recordings(cli):
    out = cli("import", write("t.yaml", IMITATION), "--out", "e.yaml", "--drop-unsupported")[1]
    assert "reward_signals.gail: its demo_path leads nowhere" in out
    config = compose("experiment=e.yaml")
    assert (list(config.signals), config.cloning) == (["rnd"], None)


def test_one_behaviours_signals_are_not_anothers(cli):
    cli("import", write("t.yaml", f"{IMITATION}  Other: {{}}"), "--out", "e.yaml")
    config = compose("experiment=e.yaml")
    ball, other = map(config.of_behavior, ("Ball", "Other"))
    assert (list(ball.signals), Path(ball.cloning.demos).is_absolute()) == (["rnd", "gail"], True)
    assert (other.signals, other.cloning, other.has_reward_terms) == ({}, None, True)


def test_layers_and_checkpoints_mean_what_they_do_in_mlagents(cli):
    network = "{num_layers: 0, hidden_units: 7, vis_encode_type: match3}"
    saving = "even_checkpoints: true, keep_checkpoints: 4, max_steps: 1000"
    write("t.yaml", f"behaviors: {{A: {{network_settings: {network}, {saving}}}}}")
    cli("import", "t.yaml", "--out", "e.yaml")
    config = compose("experiment=e.yaml")
    assert (config.model.encoder_hidden_size_list, config.checkpoint.every_env_steps) == ([7], 250)
    assert config.algo.learn.entropy_per_branch


def test_what_a_run_started_from_is_imported_where_it_can_be_found(cli):
    text = "behaviors: {A: {}}\ncheckpoint_settings: {initialize_from: old, resume: true}"
    out = cli("import", write("t.yaml", text), "--out", "e.yaml")[1]
    assert "There is no run at" in out
    assert "checkpoint_settings.resume: an experiment trains a new run" in out
    checkpoint = write("results/old/A/checkpoint.pt", "")
    cli("import", "t.yaml", "--out", "e.yaml")
    assert compose("experiment=e.yaml").init_from == str(Path(checkpoint).absolute())


@pytest.mark.parametrize("learner", ["auto", "autograd"])
@pytest.mark.parametrize(("name", "factor"), [("Aim", 1), ("Branches", 2)])
def test_beta_is_multiplied_by_the_number_of_branches(name, factor, learner):
    words = [*probe(name), *BRIEF, f"learner={learner}", "algo.learn.epoch_per_collect=2"]
    words += ["model.obs_norm=false"]
    scaled, _ = fit(*words, "algo.learn.entropy_weight=0.25", "algo.learn.entropy_per_branch=true")
    plain, _ = fit(*words, f"algo.learn.entropy_weight={0.25 * factor}")
    assert scaled.policy.weights_sha256() == plain.policy.weights_sha256()
