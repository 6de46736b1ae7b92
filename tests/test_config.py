"""Composition, checks, and the Hydra traps that the front end covers."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import BRIEF, REPOSITORY, SHORT_RACE, compose, fit, write

from rl_pipeline.config.files import parse_yaml
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.schedules import Schedule
from rl_pipeline.config.validation import validate


def options(folder):
    return sorted(path.stem for path in (REPOSITORY / folder).glob("*.yaml"))


NEEDS = {
    "env=gym": ["env.env_id=Acrobot-v1"],
    "env=unity": ["env.executable=rl-race-player", "env.evaluator_env_num=0"],
    "env=carracing": ["env.manager=base", "env.wrappers.0.skip=2", "env.evaluator_env_num=0"],
    "env=pettingzoo": ["env.env_id=tictactoe"],
    "reward=race_place": ["env.measure_route=true", "env.measure_place=true"],
    "experiment=race_selfplay": ["env.generated_tracks=4"],
    "env=atari": ["env.env_id=ALE/Pong-v5"],
    "model=cnn": ["env=atari", "env.env_id=PongNoFrameskip-v4"],
    "reward=race_route": ["env.measure_route=true"],
    "reward=race_items": ["env.measure_route=true"],
    "experiment=race_general": ["env.generated_tracks=4"],
    "experiment=race_items": ["env.generated_tracks=4"],
    "experiment=gaussian_chunks": ["algo.learn.critic_warmup_updates=0"],
    "experiment=enduro_onppo": ["algo.learn.epoch_per_collect=1"],
    "env=custom": ["env._target_=probes.Staggered"],
    "algo=sac": ["algo.collect.buffer_init_steps=0"],
    "algo=custom": ["algo._target_=rl_pipeline.A2C"],
    "model=categorical": ["env=cartpole"],
    "reward=custom": ["reward.weights.fall=-1"],
}
SHIPPED = [
    *[[f"env={env}", f"algo={algo}"] for env in options("conf/env") for algo in ("ppo", "a2c")],
    *[[f"{g}={name}"] for g in ("algo", "model", "reward") for name in options(f"conf/{g}")],
    *[[f"experiment={name}"] for name in options("experiments")],
]


# test_cloning.py and test_signals.py run these.
NEED_RECORDINGS = ("env=offline", "algo=bc", "reward=gail")


@pytest.mark.slow
@pytest.mark.parametrize("words", [w for w in SHIPPED if w[0] not in NEED_RECORDINGS], ids=" ".join)
def test_every_shipped_config_runs_one_update(words):
    words = [*words, *NEEDS.get(words[0], []), *BRIEF, "eval.max_episode_steps=5"]
    trainer, [update] = fit(*words)
    assert trainer.counters.env_steps >= 64
    assert update.metrics["train/grad_norm"] > 0


def test_an_env_brings_its_reward_and_settings_for_the_algorithm_in_use():
    race, cartpole = compose("env=unity_race"), compose("env=cartpole")
    assert race.reward.weights["progress"] > 0
    assert cartpole.reward.weights == {"env": 1, "clipped": 0}
    assert (cartpole.algo.collect.n_sample, cartpole.max_env_step) == (256, 100_000)
    a2c = compose("env=cartpole", "algo=a2c")
    assert (a2c.algo.collect.n_sample, a2c.algo.collect.gae_lambda) == (128, 1.0)


def test_a_group_or_key_on_the_command_line_beats_the_envs_tuned_settings():
    config = compose(
        *("reward=race_sparse", "model=gaussian", "env=unity_race", "max_env_step=5"),
        *("algo.learn.learning_rate=0.5", "algo.learn.batch_size=7"),
    )
    assert (config.reward.weights["progress"], config.model.action_kind) == (0, "gaussian")
    learn = config.algo.learn
    assert (config.max_env_step, learn.learning_rate, learn.batch_size) == (5, 0.5, 7)


def test_a_number_can_become_a_schedule():
    learn = compose("algo.learn.entropy_weight.start=0.1").algo.learn
    assert learn.entropy_weight == Schedule(start=0.1, end=0)


@pytest.mark.parametrize("spelling", ["1e6", "1_000_000", "1000000.0", "'1e6'"])
def test_a_count_can_be_spelt_in_the_usual_ways(spelling):
    assert compose(f"max_env_step={spelling}").max_env_step == 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("algo.learn.learning_rat=1", "Did you mean algo.learn.learning_rate?"),
        ("algo.learning_rate=1", "Did you mean algo.learn.learning_rate?"),
        ("algo.lern.batch_size=1", "Did you mean algo.learn.batch_size?"),
        ("+sede=1", "Did you mean seed?"),
        ("algos=ppo", "Did you mean algo?"),
        ("env.physics.darg=1", "Did you mean env.physics.drag?"),
        ("algo.learn.learning_rate.stat=1", "Did you mean algo.learn.learning_rate.start?"),
        ("algo=pop", "Did you mean ppo?"),
        ("env=cart_pole", "Did you mean cartpole?"),
        ("experiment=race_genera", "Did you mean race_general?"),
        ("experiment=nowhere.yaml", "there is no file"),
        ("reward.weights.progres=1", "Did you mean progress?"),
        ("reward.terms.mine=a.B", "reward.terms.mine has no weight"),
        ("env.tracks=[iland]", "Did you mean island?"),
        ("env.features=rl_pipeline.RaceFeature", "Did you mean RaceFeatures?"),
        ("env.features.size=3", "Unknown key env.features.size"),
        ("evalute", "Did you mean evaluate?"),
        ("algo.collect.discount_factor=1.5", "discount_factor=1.5: should be less than or equal"),
        ("algo.learn.learning_rate=-1", "learning_rate=-1: should be greater than or equal to 0"),
        ("algo.learn.learning_rate=nan", "should be a finite number"),
        ("algo.learn.adv_norm=true", "should be 'none', 'minibatch', 'rollout' or 'peak'"),
        ("algo.learn=3", "should be a section"),
        ("max_env_step=2.5", "max_env_step=2.5: should be a valid integer"),
        ("max_env_step=true", "should be a number"),
        ("env.players=5", "env.players=5"),
        ("model.initial_log_std=9", "outside log_std_bounds"),
        ("env=null", "must be a string"),
        ("device=gpu", "should be auto, cpu, cuda"),
        ("device=cuda:99", "no such GPU"),
        ("env=gym", "env.env_id needs a value"),
        ("seed=${nowhere}", "nowhere"),
    ],
)
def test_a_mistake_is_refused_with_its_cause_and_cure(refused, tmp_path, word, message):
    assert message in refused(word)
    assert not list(tmp_path.glob("outputs/*"))


def test_a_key_of_the_other_algorithm_is_explained(refused):
    assert "setting of algo=ppo" in refused("algo=a2c", "algo.learn.clip_ratio=0.1")


def test_every_job_of_a_sweep_is_checked_before_the_first_starts(refused, tmp_path):
    assert "seed=-1" in refused("-m", "env=cartpole", "seed=0,-1")
    assert not (tmp_path / "multirun").exists()


@pytest.mark.parametrize(
    "text",
    [
        "~/game",
        r"C:\Program Files (x86)\g.exe",
        "\\\\server\\share\\",
        "jeux/écran/游戏",
        "Ball?team=0",
        "it's (new)",
    ],
)
def test_values_that_hydras_grammar_rejects_arrive_unchanged(text):
    config = compose("env=cartpole", f"env.kwargs.path={text}", f"wandb.tags=[a,{text}]")
    assert config.env.kwargs["path"] == text
    assert config.wandb.tags == ["a", text]


def test_a_comma_without_multirun_gets_the_corrected_command(refused):
    assert "python -m rl_pipeline -m env=cartpole seed=0,1" in refused("env=cartpole", "seed=0,1")


EXPERIMENT = "# @package _global_\n# réglages\ndefaults:\n  - override /env: cartpole\nseed: 7\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_users_files_are_read_however_they_were_saved(encoding):
    file = write("mes essais/é 1.yml", EXPERIMENT.replace("\n", "\r\n"), encoding)
    config = compose(f"experiment={file}")
    assert (config.seed, config.env.env_id) == (7, "CartPole-v1")
    write("mine/env/game.yaml", "# @package _global_\ndefaults: [pendulum]\nseed: 8\n", encoding)
    assert compose("env=game", config_dir=Path("mine")).seed == 8


@pytest.mark.parametrize(
    "text",
    [
        "defaults: [gym]\nenv_id: Acrobot-v1\n",
        "_target_: rl_pipeline.GymEnv\nenv_id: Acrobot-v1\n",
        "# @package _global_\ndefaults: [cartpole, _self_]\nenv: {env_id: Acrobot-v1}\n",
    ],
)
def test_a_users_own_env_file_is_found_and_completed(text):
    write("mine/env/my_game.yaml", text)
    config = compose("env=my_game", "env.frame_stack=2", config_dir=Path("mine"))
    assert (config.env.env_id, config.env.manager) == ("Acrobot-v1", "base")
    assert (config.env.frame_stack, config.exp_name) == (2, "my_game_ppo")


@pytest.mark.parametrize("name", ["env/cartpole.yaml", "experiment/race_general.yaml"])
def test_a_users_file_named_like_a_bundled_one_is_refused(refused, name):
    write(f"mine/{name}", "seed: 1")
    assert f"named like the bundled {name}" in refused("--config-dir", "mine")


def test_an_experiment_file_named_like_a_bundled_one_is_the_one_used():
    assert compose(f"experiment={write('race_general.yaml', EXPERIMENT)}").seed == 7


def test_an_experiment_can_build_on_a_bundled_one():
    config = compose(f"experiment={write('e.yaml', 'defaults: [race_general]')}")
    assert "generated" in config.env.tracks


def test_an_experiment_needs_no_header_and_can_name_options_as_values():
    file = write("e.yaml", "algo: a2c\nenv: {env_id: Acrobot-v1}")
    config = compose(f"experiment={file}")
    assert (config.algo.target, config.env.env_id) == ("rl_pipeline.A2C", "Acrobot-v1")


def test_broken_yaml_is_refused_with_its_line(refused):
    message = refused(f"experiment={write('e.yaml', 'seed: 1' + chr(10) + 'a: b: c')}")
    assert "e.yaml, line 2" in message


def test_a_file_is_read_in_hydras_dialect_of_yaml(refused):
    text = f"{{a: 1e-3, b: 1.5E3, c: 1_0e1, day: 2030-01-02, e: e3, f: 1e, many: {[0] * 11_000}}}"
    kwargs = parse_yaml(text, Path("e.yaml"))
    assert len(kwargs.pop("many")) == 11_000  # past OmegaConf 2.4's limit, and within ours
    assert kwargs == {"a": 0.001, "b": 1500, "c": 100, "day": "2030-01-02", "e": "e3", "f": "1e"}

    write("twice.yaml", "seed: 1\nseed: 2")
    assert "line 2: not valid YAML: found duplicate key seed" in refused("experiment=twice.yaml")


def test_an_empty_experiment_is_not_taken_for_the_defaults(refused):
    assert "e.yaml is empty" in refused(f"experiment={write('e.yaml', ' ')}")
    assert compose(f"experiment={write('e.yaml', '# The baseline')}").algo == compose().algo


@pytest.mark.parametrize("words", [["env=cartpole", "algo=a2c"], ["reward=env", "model=gaussian"]])
def test_a_saved_config_composes_to_itself(words):
    config = compose(*words).to_dict()
    assert compose(f"experiment={write('config.yaml', yaml.safe_dump(config))}").to_dict() == config


def test_a_saved_config_that_lacks_a_newer_key_gets_its_default():
    config = compose().to_dict()
    del config["algo"]["learn"]["value_clip"], config["log"]
    assert validate(config) == compose()


def test_an_experiment_that_would_undo_a_named_group_is_refused(refused):
    file = write("dense.yaml", "reward: {weights: {progress: 2, checkpoint: 3}}")
    message = refused("-m", f"experiment={file}", "reward=race,race_sparse")
    assert "reward=race_sparse would be undone" in message
    assert "reward.weights.progress" in message
    assert "checkpoint" not in message  # the two options agree on it, so nothing is hidden

    settled = compose(f"experiment={file}", "reward=race_sparse", "reward.weights.progress=0")
    assert (settled.reward.weights["progress"], settled.reward.weights["checkpoint"]) == (0, 3)


def test_a_group_can_be_swapped_under_a_bundled_experiment():
    config = compose("experiment=gaussian_chunks", "reward=race_sparse", "algo=a2c")
    assert (config.reward.weights["progress"], config.algo.target) == (0, "rl_pipeline.A2C")


def test_cfg_job_prints_every_key(cli):
    status, out, _ = cli("--cfg", "job", *SHORT_RACE)
    printed = flatten(yaml.safe_load(out))
    assert status == 0
    assert printed["env.physics.time_limit"] == 2
    assert set(flatten(compose().to_dict())) - set(printed) == {
        f"algo.learn.{schedule}.{key}"
        for schedule in ("learning_rate", "entropy_weight")
        for key in ("decay", "updates")
    }


def test_a_config_mistake_is_found_without_importing_torch():
    code = "import sys; from rl_pipeline.cli.main import main; main(['seed=-1'])"
    code += "; print({'torch', 'numba', 'wandb'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.strip() == b"set()"
    )


def test_an_env_file_that_would_undo_a_named_group_is_refused(refused):
    text = "# @package _global_\ndefaults: [unity_race, _self_]\nreward: {weights: {progress: 1}}"
    write("mine/env/my_race.yaml", text)
    message = refused("--config-dir", "mine", "env=my_race", "reward=race_sparse")
    assert "reward.weights.progress" in message


def test_an_algo_option_can_start_from_the_tuned_settings():
    text = "defaults: [ppo, /tuned/race/ppo, _self_]\nlearn: {batch_size: 7}"
    write("mine/algo/my_ppo.yaml", text)
    algo = compose("algo=my_ppo", config_dir=Path("mine")).algo
    assert (algo.collect.n_sample, algo.learn.batch_size) == (8192, 7)


def test_a_typed_schedule_replaces_the_old_one_and_a_name_stays_text():
    file = write("e.yaml", "algo: {learn: {entropy_weight: {start: 2, decay: 0.9, end: 1}}}")
    config = compose(f"experiment={file}", "algo.learn.entropy_weight={start:3}", "exp_name=1.10")
    assert (config.algo.learn.entropy_weight, config.exp_name) == (Schedule(start=3), "1.10")
