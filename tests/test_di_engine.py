"""DI-engine's configs as experiments."""

import os
import re
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import BRIEF, NO_PICTURES, SAMPLES, compose, fit, needs_samples, write

from rl_pipeline import UserError, train
from rl_pipeline.config.schedules import Schedule

CONFIG = """\
# Réglages
from easydict import EasyDict
import torch.nn as nn
envs = 2 * 2
config = dict(
    exp_name=f"swing_{envs}_seed0",
    env=dict(collector_env_num=envs, evaluator_env_num=2, act_scale=True, stop_value=-250),
    policy={
        "action_space": "continuous",
        "model": dict(obs_shape=3, action_shape=1, activation=nn.Tanh(), bound_type="tanh"),
        "learn": dict(
            update_per_collect=9, batch_size=32, epoch_per_collect=4, value_weight=1.0,
            lr_scheduler=dict(epoch_num=100, min_lr_lambda=0.5),
        ),
        "collect": dict(n_sample=int(1e2)),
        "eval": dict(evaluator=dict(eval_freq=50)),
    },
)
main_config = EasyDict(config)
main_config.policy.learn.ignore_done = True
create_config = EasyDict(dict(env=dict(type="pendulum"), policy=dict(type="ppo")))
if __name__ == "__main__":
    serial_pipeline_onpolicy((main_config, create_config), seed=3, max_env_step=5e4)
"""


def imported(cli, text):
    status, out, error = cli("import", write("config.py", text), "--out", "e.yaml")
    assert status == 0, error
    return compose("experiment=e.yaml"), out


def test_a_ppo_config_keeps_its_meaning_and_its_hidden_defaults(cli):
    config, out = imported(cli, CONFIG)
    learn, model = config.algo.learn, config.model
    assert (config.exp_name, config.seed, config.max_env_step) == ("swing_4", 3, 50_000)
    assert (config.env.env_id, config.env.collector_env_num) == ("Pendulum-v1", 4)
    assert (learn.value_weight, learn.value_clip, learn.eps) == (0.5, 0.2, 1e-8)
    assert (learn.recompute_adv, learn.value_norm_type, learn.ignore_done) == (True, "std", True)
    assert learn.learning_rate == Schedule(start=3e-4, end=1.5e-4, updates=100)
    assert config.eval.every_env_steps == 400  # 50 gradient steps, at 4 x 4 for each collect
    assert (model.encoder_hidden_size_list, model.share_encoder) == ([128, 128, 64], True)
    assert (model.activation, model.bound_type, model.initial_log_std) == ("tanh", "tanh", -0.5)
    assert "update_per_collect: it has no effect" in out


def test_what_the_main_block_sets_is_taken_or_listed(cli):
    lines = [
        "main_config.policy.learn.batch_size = 8",
        "main_config.exp_name = args.name",
        "run(max_train_iter=5)",
    ]
    config, out = imported(cli, CONFIG + "".join(f"    {line}\n" for line in lines))
    assert config.algo.learn.batch_size == 8
    assert all(f"{text}` is not carried over" in out for text in ("args.name", "max_train_iter=5"))


def test_a2c_has_other_defaults_and_counts_collects(cli):
    config, out = imported(cli, CONFIG.replace('"ppo"', '"a2c"'))
    learn = config.algo.learn
    assert (config.algo.collect.discount_factor, learn.optimizer) == (0.9, "adam")
    assert (learn.value_weight, learn.entropy_weight, learn.adv_norm) == (1.0, 0.01, "none")
    assert config.eval.every_env_steps == 5000
    assert "epoch_per_collect: it has no effect" in out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2 * 2", "open('ran', 'w').write('x')", "line 4: `open('ran', 'w').write('x')` cannot be"),
        ("2 * 2", "9 ** 9 ** 9", "line 4"),
        ("2 * 2", "2 *", "line 4: not valid Python"),
        ("main_config.policy.learn.ignore_done = True", "tune(main_config)", "line 20: `tune("),
        ('"ppo"', '"dqn"', "policy type dqn is not supported"),
        ('"pendulum"', '"smac"', "env type smac is not supported"),
        ('"pendulum"', '"cartpole"', "its policy is continuous, but CartPole-v0 has discrete"),
        ("n_sample=int(1e2)", "n_sample=8, unroll_len=4", "policy.collect.unroll_len"),
        ("exp_name=", "reward_model=dict(type='rnd'), exp_name=", "a learnt reward"),
        ("batch_size=32", "batchsize=32", "policy.learn.batchsize"),
        ("batch_size=32", "batch_size='many'", "policy.learn.batch_size cannot be 'many'"),
    ],
)
def test_what_cannot_be_imported_is_refused_and_nothing_is_run(refused, old, new, message):
    assert message in refused("import", write("c.py", CONFIG.replace(old, new)), "--out", "e.yaml")
    assert [path.name for path in Path().iterdir()] == ["c.py"]


def test_train_takes_the_dicts_themselves():
    policy = {"model": {"activation": torch.nn.Tanh()}, "collect": {"n_sample": 64}}
    main = {"env": {"collector_env_num": 2}, "policy": policy}
    create = {"env": {"type": "cartpole"}, "policy": {"type": "a2c"}}
    run = train((main, create), "max_env_step=100", *NO_PICTURES)
    config = compose(f"experiment={run.path / 'config.yaml'}")
    assert (config.model.activation, config.algo.collect.discount_factor) == ("tanh", 0.9)
    assert run.summary["env_steps"] == 128
    with pytest.raises(UserError, match="create_config"):
        train(main)


@needs_samples
def test_the_enduro_config_is_the_bundled_experiment(cli):
    config, _ = imported(cli, (SAMPLES.parent / "di-engine/enduro_onppo_config.py").read_text())
    assert config == compose("experiment=enduro_onppo")


def plain_configs():
    if "DI_ENGINE_WHEEL" not in os.environ:
        return []
    with zipfile.ZipFile(os.environ["DI_ENGINE_WHEEL"]) as wheel:
        family = r"dizoo/(atari|box2d|classic_control|mujoco)/.*_config\.py"
        texts = {n: wheel.read(n).decode() for n in wheel.namelist() if re.match(family, n)}
    return [
        pytest.param(text, id=Path(name).stem)
        for name, text in texts.items()
        if re.search("type='(ppo|a2c)'", text) and "reward_model" not in text
    ]


@pytest.mark.parametrize("text", plain_configs())
def test_every_plain_config_in_the_wheel_runs_one_update(cli, text):
    """Opt-in: set DI_ENGINE_WHEEL to the file that `pip download --no-deps di-engine` gives."""
    imported(cli, text)
    _, [update] = fit("experiment=e.yaml", *BRIEF, "eval.max_episode_steps=5")
    assert update.metrics["train/grad_norm"] > 0
