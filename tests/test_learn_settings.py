"""What `learn` makes of a trainer config and of mlagents-learn's flags."""

import os
import re
from pathlib import Path

import pytest
import yaml
from builds import Build
from helpers import SAMPLES, compose, needs_samples, read_metrics, write
from recordings import signal_records, write_demo

from rl_pipeline.config.nested import flatten, is_under
from rl_pipeline.config.schema import SACSettings
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.mlagents.configuration import configuration_text
from rl_pipeline.interop.mlagents.trainer_config import trainer_config
from rl_pipeline.interop.mlagents.trainer_schema import FOR_EVER
from rl_pipeline.interop.mlagents.trainer_yaml import convert

PLAIN = """
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {batch_size: 64, buffer_size: 12000, learning_rate_schedule: linear}
    network_settings: {normalize: true, hidden_units: 128, num_layers: 2, vis_encode_type: simple}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 1.0}
    keep_checkpoints: 5
    max_steps: 500000
    time_horizon: 1000
    summary_freq: 12000
    threaded: true
"""


@pytest.fixture
def translated(cli):
    """Gives the config of a `learn` command, and its warnings."""

    def run(text, *words):
        file = [write("trainer.yaml", text)] if text else []
        status, out, err = cli("learn", "--cfg", "job", *file, *words)
        assert status == 0, err
        return validate(yaml.safe_load(out)), err

    return run


def test_a_plain_config_has_no_caveats(translated, cli):
    assert translated(PLAIN)[1] == ""
    assert cli("import", "trainer.yaml", "--out", "e.yaml")[1].startswith("Wrote e.yaml.")


def test_with_no_file_it_trains_in_the_editor_with_our_unity_defaults(translated):
    config, _ = translated("")
    assert (config.exp_name, config.env.executable, config.env.behavior) == ("ppo", "editor", None)
    assert (config.max_env_step, config.algo.collect.n_sample.end) == (500_000, 4096)
    assert (config.log.mlagents, config.log.every_env_steps) == (True, 50_000)
    assert len({translated("")[0].seed for _ in range(3)} | {config.seed}) > 1


def test_a_flag_beats_the_file_even_at_its_default_and_an_override_beats_both(translated):
    text = PLAIN + "engine_settings: {time_scale: 3, width: 9, height: 7, no_graphics: true}"
    config, _ = translated(text, "--time-scale=20", "env.engine.height=5", "--height", "6")
    engine = config.env.engine
    assert (engine.time_scale, engine.width, engine.height) == (20, 9, 5)
    assert config.env.no_graphics


def test_every_flag_reaches_its_key(translated):
    words = """--run-id=a --env Builds/Game --num-envs 3 --num-areas 4 --base-port 6000 --seed 7
        --timeout-wait 9 --max-lifetime-restarts 2 --restarts-rate-limit-n 5 --torch-device cpu
        --restarts-rate-limit-period-s 30 --width 10 --height 11 --quality-level 1 --time-scale 2.5
        --target-frame-rate -1 --capture-frame-rate 0 --no-graphics-monitor --train
        --env-args --seed 1 a=b ${c}"""
    config, _ = translated("", *words.split())
    env = config.env
    assert (config.exp_name, config.seed, config.device) == ("a", 7, "cpu")
    assert (env.executable, env.args) == (
        str(Path("Builds/Game").absolute()),
        ["--seed", "1", "a=b", "${c}"],
    )
    assert (env.collector_env_num, env.num_areas, env.base_port) == (3, 4, 6000)
    assert (env.start_timeout, env.step_timeout) == (9, 9)
    assert (env.max_lifetime_restarts, env.max_restarts, env.restart_window) == (6, 15, 30)
    assert list(env.engine.model_dump().values()) == [2.5, 10, 11, 1, -1, 0]
    assert (env.no_graphics, env.no_graphics_monitor) == (False, True)
    assert not translated("", "--no-graphics-monitor", "--no-graphics")[0].env.no_graphics_monitor


@pytest.mark.parametrize(
    ("settings", "interval"),
    [("max_steps: 1000", 100), ("max_steps: 5e7", 100_000), ("checkpoint_interval: 7", 50_000)],
)
def test_evaluation_has_its_own_pace(translated, settings, interval):
    config, _ = translated(f"behaviors: {{A: {{{settings}}}}}")
    assert config.eval.every_env_steps == interval


def test_the_intervals_follow_a_typed_max_env_step(translated):
    assert translated("", "max_env_step=5e7")[0].eval.every_env_steps == 100_000
    text = "behaviors: {A: {max_steps: 1000, even_checkpoints: true}}"
    assert translated(text, "max_env_step=5e7")[0].checkpoint.every_env_steps == 10**7


def test_a_key_that_is_said_to_have_no_effect_has_none(translated):
    config, warning = translated("behaviors: {A: {network_settings: {memory: {activation: relu}}}}")
    assert (config.model.activation, "memory.activation" in warning) == ("silu", True)


def test_a_name_may_have_a_team_or_be_one_of_the_old_formats_keys(translated):
    assert translated('behaviors: {"A?team=0": {max_steps: 7}}')[0].max_env_step == 7
    config, _ = translated("environment_parameters: {max_steps: 100, hard: true}")
    assert config.env.parameters == {"max_steps": 100, "hard": 1}


def test_the_odd_forms_that_mlagents_accepts_are_accepted(translated):
    text = """
behaviors:
  3:
    max_steps: 2e+31
    keep_checkpoints: -1
    summary_freq: 10
    summary_freq: 20.7
    self_play:
    network_settings:
      hidden_units: 9
      reward_signals: {extrinsic: {gamma: 0.5}}
    reward_signals: {extrinsic: {}, curiosity: {strength: 0, encoding_size: 64}}
checkpoint_settings: {run_id: 2024-05-01}
environment_parameters: null
"""
    config, warnings = translated(text)
    assert (config.max_env_step, config.checkpoint.keep) == (FOR_EVER, None)
    assert (config.log.every_env_steps, config.algo.collect.discount_factor) == (20, 0.99)
    assert (config.env.behavior, config.exp_name) == ("3", "2024-05-01")
    [warning] = warnings.splitlines()
    assert "network_settings.reward_signals: there is no such setting" in warning
    assert config.self_play is None
    assert translated("behaviors: {A: {self_play: {}}}")[0].self_play.window == 10
    assert translated("behaviors: {}\ndebug: false")[0].algo.collect.n_sample.end == 4096


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_a_windows_editor_is_read(cli, encoding):
    file = write("é x.yaml", "behaviors:\r\n  Fusée: {max_steps: 1e3}\r\n", encoding)
    config = yaml.safe_load(cli("learn", file, "--cfg", "job")[1])
    assert (config["env"]["behavior"], config["max_env_step"]) == ("Fusée", 1000)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("behaviors: {A: {max_step: 1}}", [], "Did you mean behaviors.A.max_steps?"),
        ("behaviors: {A: {reward_signals: {rnd: {strength: -1}}}}", [], "rnd.strength=-1"),
        ("behaviors: {A: {init_path: gone.pt}}", [], "init_path: there is no file"),
        ("behaviors: {A: {}}", ["--num-envs=2"], "only one Editor"),
        ("behaviors: {A: {}}", ["--num-areas=0"], "num_areas=0"),
        ("behaviors: {A: {}}", ["--run-id", "my", "run"], "t.yaml and run"),
        ("behaviors: {A: {}}", ["--run-id=..", "--force"], "does not name a folder"),
        ("behaviors: {A: {}}", ["--run-id", "a" * 300], "does not name a folder"),
        ("behaviors: {A: {}}", ["--resume"], "There is no run at"),
        ("behaviors: {A: {}}", ["--initialize-from=gone"], "There is no run at"),
        ("behaviors: {A: {}}", ["hydra.run.dir=x"], "Use --run-id"),
        ("behaviors: {A: {}}", ["seed=0,1", "--env-args", "x"], "seed=0,1 -m --env-args x"),
        ("", [], "is empty"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(refused, text, words, message):
    assert message in refused("learn", write("t.yaml", text), *words)
    assert not Path("results").exists()


def test_the_behaviour_is_chosen_by_flag_or_key_and_may_rest_on_the_defaults(translated):
    text = "default_settings: {max_steps: 1}\nbehaviors: {A: {max_steps: 2}, B: {max_steps: 3}}"
    choices = [["--behavior=A"], ["env.behavior=B?team=1"], ["--behavior=C"]]
    assert [translated(text, *words)[0].max_env_step for words in choices] == [2, 3, 1]


def test_configuration_yaml_has_the_runs_values_and_gives_the_same_run_again(translated):
    text = PLAIN + "environment_parameters: {mass: 2}\ncheckpoint_settings: {force: true}"
    values = ["{uniform:[1,2]}", "{gaussian:[3,4]}", "{ranges:[[1,2],[5,6]]}"]
    until = ["{score:2,episodes:3,reset:true}", "{progress:0.5,smoothing:true}", "null"]
    lessons = [f"{{name:L{i},value:{values[i]},until:{until[i]}}}" for i in range(3)]
    words = [
        "algo.learn.learning_rate=0.01",
        "model.encoder_hidden_size_list=[7]",
        "env.engine.width=9",
    ]
    words.append(f"env.parameters.size={{lessons:[{','.join(lessons)}]}}")
    config, _ = translated(text, "--run-id=a", *words)
    written = configuration_text(config, [config], yaml.safe_load(text))
    ball = yaml.safe_load(written)["behaviors"]["Ball"]
    hyper = ball["hyperparameters"]
    assert (hyper["learning_rate"], hyper["learning_rate_schedule"]) == (0.01, "constant")
    assert (hyper["beta_schedule"], ball["time_horizon"]) == ("linear", 1000)
    again, _ = translated(written)
    assert (again.algo, again.model, again.seed) == (config.algo, config.model, config.seed)
    assert again.env == config.env
    assert "force" not in written


def test_a_file_takes_none_of_our_tuned_settings(translated):
    ours = flatten(translated("")[0].to_dict())
    plain = flatten(compose("env=unity", "env.executable=editor", "task=none").to_dict())
    tuned = [key for key in ours if key.startswith("algo.") and ours[key] != plain.get(key)]
    converted = flatten(convert(trainer_config(yaml.safe_load(PLAIN), None)).values)
    sections = {".".join(key.split(".")[:3]) for key in converted}
    assert len(tuned) > 5
    assert [key for key in tuned if not is_under(key, sections)] == []


def test_our_settings_replace_the_hyperparameters_and_keep_the_task(translated):
    text = PLAIN.replace("gamma: 0.99", "gamma: 0.9").replace("true, h", "true, memory: {}, h")
    config, _ = translated(text.replace("500000", "7000"), "--our-settings")
    usual, _ = translated("", "algo.collect.discount_factor=0.9", "model=recurrent")
    assert config.algo == usual.algo
    assert config.model == usual.model.model_copy(update={"sequence_length": 64})
    assert (config.max_env_step, config.threaded) == (7000, True)


SAC = """
behaviors:
  Ball:
    trainer_type: sac
    hyperparameters:
      {buffer_size: 900, buffer_init_steps: 8, tau: 0.1, init_entcoef: 0.3, steps_per_update: 2.5,
       reward_signal_steps_per_update: 7, save_replay_buffer: true}
"""


def test_sac_is_converted_and_written_back(translated):
    config, warnings = translated(SAC)
    collect, learn = config.algo.collect, config.algo.learn
    assert (config.algo.target, config.model.bound_type) == ("rl_pipeline.SAC", "squash")
    assert (collect.buffer_size, collect.buffer_init_steps, learn.tau) == (900, 8, 0.1)
    assert (learn.entropy_weight, learn.learning_rate, learn.batch_size) == (0.3, 3e-4, 128)
    assert (learn.steps_per_update, learn.signal_steps_per_update, warnings) == (2.5, 7, "")
    again, _ = translated(configuration_text(config, [config], yaml.safe_load(SAC)))
    assert (again.algo, again.model) == (config.algo, config.model)


@pytest.mark.parametrize("first", ["sac", "ppo"])
def test_sac_and_ppo_in_one_file_each_get_their_own_actions(cli, first):
    second = {"sac": "ppo", "ppo": "sac"}[first]
    text = (
        f"behaviors: {{{first}: {{trainer_type: {first}}}, {second}: {{trainer_type: {second}}}}}"
    )
    for flags in ([], ["--our-settings"]):
        assert cli("import", write("both.yaml", text), "--out", "e.yaml", *flags)[0] == 0
        config = compose("experiment=e.yaml")
        sac, ppo = map(config.of_policy, ("sac", "ppo"))
        assert (sac.algo.target, sac.model.bound_type) == ("rl_pipeline.SAC", "squash")
        assert (ppo.algo.target, ppo.model.bound_type) == ("rl_pipeline.PPO", None)


TRAINER_FILES = sorted((SAMPLES / "trainer-yaml").rglob("*.yaml"))
# These always train. With FULL_TRAINER_FILES=1 every file does, and fills its whole buffer.
UNLIKE_THE_OTHERS = {
    "ppo_3DBall_randomize",
    "poca_StrikersVsGoalie",
    "ppo_Sorter_curriculum",
    "imitation_Hallway",
    "sac_Hallway",
}
LACKING = {  # by how a file's name starts
    "football": "old flat format",
}


@needs_samples
@pytest.mark.slow
@pytest.mark.parametrize("path", TRAINER_FILES, ids=lambda path: path.stem)
def test_each_real_file_runs_an_update_or_is_refused_for_a_feature(cli, refused, path):
    command = ["learn", path]
    if lacking := [LACKING[start] for start in LACKING if path.stem.startswith(start)]:
        assert lacking[0] in refused(*command)
        return
    config = validate(yaml.safe_load(cli(*command, "--cfg", "job")[1]))
    small = ["max_env_step=1", "log.curves=false"]
    if "FULL_TRAINER_FILES" not in os.environ:
        if path.stem not in UNLIKE_THE_OTHERS:
            return
        small.append("algo.collect.n_sample=64")
    behaviors = config.listed_behaviors or [config.env.behavior]
    if isinstance(config.algo, SACSettings):  # which learns once its buffer has enough
        steps = max(config.of_behavior(each).algo.collect.buffer_init_steps for each in behaviors)
        small += [f"max_env_step={steps + 1}", "eval.every_env_steps=0", "log.every_env_steps=0"]
    has_teams = any(config.of_behavior(each).self_play for each in behaviors)
    seats = behaviors * 2 if has_teams and len(behaviors) == 1 else behaviors
    names = [f"{name}?team={place * has_teams}" for place, name in enumerate(seats)]
    for own in map(config.of_behavior, behaviors):
        for section in filter(None, (own.cloning, own.signals.get("gail"))):
            demos = Path(section.demos)
            assert demos.is_relative_to(Path.cwd())
            write_demo(demos if demos.suffix else demos / "in_a_folder.demo", signal_records(50))
    build = Build("signal", names=names, agents=64)
    command += ["--env", build.path, "--results-dir=results", "--run-id=ppo"]  # a file may name one
    status, printed, warnings = cli(*command, *small)
    assert status == 0
    has_ppo = any(config.of_behavior(each).algo.target == "rl_pipeline.PPO" for each in behaviors)
    assert ("--our-settings" in printed) == has_ppo
    # A whole rollout is enough to show that the scene's observations are near 50.
    warnings = re.sub(r"\nFinding: unscaled_observation.*\n(  .*\n)+\n", "", warnings)
    assert len(warnings.splitlines()) <= 2
    first = read_metrics("results/ppo")[0]
    assert max(value for key, value in first.items() if key.endswith("train/grad_norm")) > 0
    assert all(Path(f"results/ppo/{each}.onnx").is_file() for each in behaviors)
