"""Several policies in one run: their config, their files, and every verb."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from builds import QUICK
from helpers import NO_PICTURES, compose, read_metrics, read_summary, write
from team_scenes import GOALIE, STRIKER, team_build
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_pipeline import UserError, load_policy, train
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import rows_by_policy
from rl_pipeline.runs.saved import open_policy

UNITY = ["env=unity", "env.executable=editor"]
SIGNALS = ["env=pettingzoo", "env.env_id=zoo_games:Signals", "algo.collect.n_sample=256"]
SIGNALS += ["env.n_evaluator_episode=20", "env.evaluator_env_num=5", "max_env_step=4096"]
SIGNALS += ["policies.listener.max_env_step=6144", "eval.every_env_steps=2048", *NO_PICTURES]
EXPERIMENT = """\
# @package _global_
defaults: [override /env: unity]
env: {executable: editor}
policies:
  a: {max_env_step: 5, algo: {learn: {learning_rate: {start: 0.1}}}}
  b: {algo: {_option_: a2c, learn: {learning_rate: 0.2}}, self_play: true}
  c:
"""


def test_each_policy_lays_its_own_keys_and_options_over_the_runs():
    words = ["algo.learn.batch_size=7", "policies.3DBall.algo.learn.learning_rate=0.5"]
    words += ["policies.k.behavior=Kick?team=1", "policies.k.algo=a2c", "policies.k.reward=clipped"]
    words += ["policies.k.algo.collect.n_sample=9", "policies.k.stop_value=2"]
    config = compose(*UNITY, *words, {"policies": {"k": {"model": "recurrent"}}})
    ball, kick = map(config.of_policy, ("3DBall", "k"))
    assert (ball.behavior, ball.algo.learn.batch_size, ball.algo.learn.learning_rate) == (
        "3DBall",
        7,
        0.5,
    )
    assert (kick.behavior, kick.env.stop_value, kick.model.memory_size > 0) == (
        "Kick?team=1",
        2,
        True,
    )
    alone = compose(*UNITY, "algo=a2c", "reward=clipped", "algo.collect.n_sample=9")
    assert (kick.algo, kick.reward) == (alone.algo, alone.reward)


def test_the_command_line_wins_over_a_files_policies_and_env_behavior_picks_one():
    file = f"experiment={write('e.yaml', EXPERIMENT)}"
    config = compose(file)
    assert [config.of_policy(name).max_env_step for name in "abc"] == [5, 500_000, 500_000]
    assert [bool(config.of_policy(name).self_play) for name in "abc"] == [False, True, False]

    typed = ["max_env_step=9", "algo.learn.learning_rate=0.3", "self_play=false"]
    config = compose(file, *typed, "policies.c.max_env_step=2")
    policies = list(map(config.of_policy, "abc"))
    assert [each.max_env_step for each in policies] == [9, 9, 2]
    assert {(each.algo.learn.learning_rate, each.self_play) for each in policies} == {(0.3, None)}

    alone = compose(file, "env.behavior=a?team=1")
    assert (alone.policies, alone.max_env_step, alone.behavior) == ({}, 5, "a?team=1")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["policies.a.max_env_stp=1"], "Did you mean max_env_step?"),
        (["policies.a.algo.learn.batch=1"], "In policies.a: Unknown key algo.learn.batch"),
        (["policies.a.algo=ppoo"], "Did you mean ppo?"),
        (["policies.a.reward.weights.evn=1"], "Did you mean env?"),
        (["policies.a.behavior=X", "policies.b.behavior=X"], "the same behavior"),
        (["policies.a.behavior=X", "policies.A.behavior=Y"], "differ only in case"),
        (["policies.a/b.max_env_step=1"], "a/b"),
    ],
)
def test_a_mistake_in_a_policy_is_named(refused, words, message):
    assert message in refused(*UNITY, *words)


def test_an_env_with_no_behaviours_is_refused(refused):
    assert "env=unity or env=pettingzoo" in refused("env=cartpole", "policies.a.max_env_step=1")


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    words = ["policies.speaker.model.encoder_hidden_size_list=[8]", "algo.learn.learning_rate=0.01"]
    more = ["log.curves=true", "log.tensorboard=true"]
    return train(SIGNALS, words, more, run_dir=tmp_path_factory.mktemp("signals"))


def test_each_policy_has_its_own_model_budget_best_checkpoint_and_metrics(signals):
    policies = signals.summary["policies"]
    steps = {name: own["env_steps"] for name, own in policies.items()}
    assert steps == {"listener": 6144, "speaker": 4096}
    assert [own["eval"]["score_mean"] for own in policies.values()] == [1, 1]
    assert {key: signals.summary[key] for key in ("eval", "env_steps")}.items() <= policies[
        "listener"
    ].items()
    assert RunFolder(signals.path).names_with_a_best() == ["listener", "speaker"]
    assert (signals.path / "curves.png").is_file()

    rows = rows_by_policy(read_metrics(signals.path))
    assert {name: own[-1]["env_steps"] for name, own in rows.items()} == steps
    board = EventAccumulator(str(signals.path / "tensorboard")).Reload()
    assert [each.step for each in board.Scalars("policies/speaker/eval/score_mean")] == [2048, 4096]


def test_load_policy_takes_a_name_and_the_two_understand_each_other(signals):
    speaker, listener = (load_policy(signals, name=name) for name in ("speaker", "listener"))
    for sign in (0, 1):
        said = speaker.act(np.float32([2 * sign - 1]))
        assert listener.act(np.float32([2 * said - 1])) == sign
    assert open_policy(signals, False, "speaker").policy.actor_body[1].out_features == 8
    with pytest.raises(UserError, match=r"listener, speaker\. Choose one, as in name='listener'"):
        load_policy(signals)
    with pytest.raises(UserError, match=r"Did you mean speaker\?"):
        load_policy(signals, name="speakr")


def test_evaluate_record_and_compare_cope(cli, refused, signals):
    run = [signals.path, "--trust"]
    result = json.loads(cli("evaluate", *run, "--json")[1])
    assert result["policies"]["speaker"]["eval"] == signals.summary["policies"]["speaker"]["eval"]
    assert result["score_mean"] == 1
    assert "policies" not in json.loads(cli("evaluate", *run, "--json", "--policy=speaker")[1])
    assert "--policy" in refused("evaluate", *run, "env.behavior=speaker")

    assert "--policy listener" in refused("record", *run, "--out", "d.npz")
    assert "40 pairs in 20" in cli("record", *run, "--out", "d.npz", "--policy", "speaker")[1]

    compared = json.loads(cli("compare", signals.path, "--json", "--out=c", "--policy=speaker")[1])
    [group] = compared["groups"]
    assert group["policies"] == {"listener": {"score": 1}, "speaker": {"score": 1}}
    assert group["steps_to_target"] in (2048, 4096)
    assert "Did you mean speaker?" in refused("compare", signals.path, "--policy=speakr")


def test_init_from_gives_each_behaviour_its_own_weights(signals):
    small = "policies.speaker.model.encoder_hidden_size_list=[8]"
    words = [small, "max_env_step=1", "policies.listener.max_env_step=1"]
    run = train(SIGNALS, words, {"init_from": str(signals.path)})
    assert [own["eval"]["score_mean"] for own in run.summary["policies"].values()] == [1, 1]


def test_a_resume_extends_every_policy_and_keeps_what_each_rests_on(cli, refused):
    train(SIGNALS, "max_env_step=256", "policies.listener.max_env_step=1024", run_dir="run")
    assert "max_env_step=2048" in cli("resume", "run")[1]
    resume = ["resume", "run", "--trust", "max_env_step=1280"]
    changed = "policies.speaker.algo.collect.discount_factor"
    assert f"cannot change {changed}:" in refused(*resume, f"{changed}=0.5")

    Path("run/checkpoints/best_speaker.pt").write_bytes(b"")
    assert cli(*resume)[0] == 0
    assert [own["env_steps"] for own in read_summary("run")["policies"].values()] == [1280, 1280]
    for rows in rows_by_policy(read_metrics("run")).values():
        assert [row["env_steps"] for row in rows] == list(range(256, 1281, 256))
    assert load_checkpoint(Path("run/checkpoints/best_speaker.pt")).policies["speaker"]


def test_a_policys_own_code_needs_trust(refused):
    encoder = "policies.speaker.model.encoder=test_checkpoint_format.WithBuffers"
    run = train(SIGNALS, encoder, "max_env_step=1", "policies.listener.max_env_step=1")
    with pytest.raises(UserError, match="WithBuffers"):
        load_policy(run, name="speaker")


@pytest.mark.slow
def test_a_scene_has_every_behaviour_trained_and_exported_even_one_that_comes_late(cli, refused):
    build = team_build("pair", late=12)
    words = [build.word, "max_env_step=512", "env.evaluator_env_num=1", "eval.every_env_steps=128"]
    status, out, _ = cli(*QUICK, *words, "hydra.run.dir=run")
    assert (status, "Training Picker for 512 steps" in out) == (0, True)
    summary = read_summary("run")
    assert [(name, own["env_steps"]) for name, own in summary["policies"].items()] == [
        ("Aimer", 512),
        ("Picker", 512),
    ]
    assert RunFolder(Path("run")).read_config()["policies"]["Picker"] == {"behavior": "Picker"}
    assert [len(rows) for rows in rows_by_policy(read_metrics("run")).values()] == [4, 4]

    picker = onnxruntime.InferenceSession("run/policy_Picker.onnx")
    seen = {"obs_0": np.float32([[0.1, 0.9, -0.5]]), "action_masks": np.ones((1, 3), "f4")}
    [chosen] = picker.run(["deterministic_discrete_actions"], seen)
    assert chosen[0] == load_policy("run", name="Picker").act({"obs_0": seen["obs_0"][0]})[1]
    assert "--policy" in refused("export", "run", "--out", "a.onnx")
    assert cli("export", "run", "--out", "a.onnx", "--policy", "Aimer")[0] == 0
    assert Path("a.onnx").read_bytes() == Path("run/policy_Aimer.onnx").read_bytes()

    assert cli("resume", "run", "--trust", "max_env_step=640")[0] == 0
    assert read_summary("run")["policies"]["Picker"]["env_steps"] == 640


@pytest.mark.slow
def test_a_behaviour_that_goes_for_good_does_not_keep_the_run_waiting(cli):
    words = [team_build("pair", leaves=12).word, "max_env_step=512", "eval.max_episode_steps=30"]
    status, _, warnings = cli(*QUICK, *words, "hydra.run.dir=run")
    assert (status, "Picker has asked for no decision" in warnings) == (0, True)
    assert read_summary("run")["policies"]["Picker"]["env_steps"] == 128


TRAINER = """
default_settings:
  hyperparameters: {buffer_size: 128, batch_size: 64}
  network_settings: {hidden_units: 16}
  summary_freq: 128
  max_steps: 256
  self_play: {save_steps: 128, team_change: 128, swap_steps: 64, initial_elo: 1000}
behaviors:
  Striker: {trainer_type: poca, max_steps: 384, network_settings: {hidden_units: 8}}
  Absent: {}
environment_parameters:
  mass:
    curriculum:
      - {value: 1, completion_criteria: {behavior: Goalie, measure: progress, threshold: 0.4}}
      - {value: 2}
"""


@pytest.mark.long
def test_learn_trains_an_asymmetric_game_as_its_file_says_and_carries_it_on(cli):
    build = team_build("duel", names=[STRIKER, GOALIE])
    command = ["learn", write("t.yaml", TRAINER), "--env", build.path, "log.curves=false"]
    status, out, warnings = cli(*command)
    assert (status, len(warnings.splitlines()), "No agent is in a group" in warnings) == (
        0,
        1,
        True,
    )
    assert "trained only if they appear: Absent" in out
    assert re.search(r"Striker\. Step: 384\..* Mean Group Reward: 0\.000\. Training\. ELO: ", out)
    assert re.search(r"Goalie\. Step: 256\..* Std of Reward: .* ELO: (9|10)\d\d\.\d{3}\.", out)
    run = Path("results/ppo")
    assert {"Striker.onnx", "Goalie.onnx"} <= {path.name for path in run.iterdir()}
    tags = EventAccumulator(str(run / "Striker")).Reload().Tags()["scalars"]
    assert {"Self-play/ELO", "Losses/Baseline Loss", "Environment/Group Cumulative Reward"} <= {
        *tags
    }
    assert load_checkpoint(run / "checkpoints/latest.pt").curriculum["lesson"] == {"mass": 1}
    written = yaml.safe_load((run / "configuration.yaml").read_text())["behaviors"]
    assert [(each["trainer_type"], each["max_steps"]) for each in written.values()] == [
        ("poca", 384),
        ("ppo", 256),
    ]
    assert written["Goalie"]["self_play"]["swap_steps"] == 64

    assert "This run has finished" in cli(*command, "--resume")[1]
    write("t.yaml", TRAINER.replace("max_steps: 256", "max_steps: 512"))
    assert cli(*command, "--resume")[0] == 0
    steps = {name: own["env_steps"] for name, own in read_summary(run)["policies"].items()}
    assert steps == {"Striker": 384, "Goalie": 512}

    again = [
        "--initialize-from=ppo",
        "--run-id=next",
        "max_env_step=1",
        "algo.learn.learning_rate=0",
    ]
    assert cli(*command, *again)[0] == 0
    before, after = (
        load_checkpoint(Path(f"results/{each}/checkpoints/latest.pt")) for each in ("ppo", "next")
    )
    for name in steps:
        weights = [each.policies[name].weights["actor_head.0.weight"] for each in (before, after)]
        assert (weights[0] == weights[1]).all()


def test_import_converts_self_play_poca_and_several_behaviours_with_no_flag(cli):
    assert cli("import", write("t.yaml", TRAINER), "--out", "e.yaml")[1].startswith("Wrote")
    config = compose("experiment=e.yaml")
    striker, other = map(config.of_behavior, ("Striker", "Goalie"))
    assert (striker.algo.target, other.algo.target) == ("rl_pipeline.POCA", "rl_pipeline.PPO")
    assert (striker.model.encoder_hidden_size_list, other.algo.collect.n_sample) == ([8, 8], 128)
    assert (other.self_play.steps_on_a_team, other.self_play.sampling) == (128, "uniform")
    assert config.env.parameters["mass"].lessons[0].until.behavior == "Goalie"
    cli(
        "import", write("t.yaml", "behaviors: {A: {self_play: {save_steps: 3}}}"), "--out", "f.yaml"
    )
    assert compose("experiment=f.yaml").self_play.steps_on_a_team == 15
