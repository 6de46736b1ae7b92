"""A DI-engine on-policy PPO or A2C config as an experiment, hidden defaults and all."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_modest
from rl_pipeline.config.nested import flatten, is_under
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.di_engine.python_config import Layer, PythonConfig

USUAL_BUDGET = 10_000_000
IMPLIED_IDS = {"cartpole": "CartPole-v0", "pendulum": "Pendulum-v1", "acrobot": "Acrobot-v1"}
IMPLIED_IDS |= {"bipedalwalker": "BipedalWalker-v3", "mountain_car": "MountainCar-v0"}
ENV_TYPES = (*IMPLIED_IDS, "atari", "lunarlander", "mujoco", "gym")
RETIRED_IDS = {
    r"(LunarLander(?:Continuous)?)-v2": r"\1-v3",
    r"(Ant|HalfCheetah|Hopper|Walker2d|Humanoid|Swimmer|Reacher)-v[23]": r"\1-v5",
}
LEARN_DEFAULTS = {
    "ppo": {
        "learning_rate": 3e-4,
        "entropy_weight": 0.0,
        "adv_norm": True,
        "discount_factor": 0.99,
    },
    "a2c": {
        "learning_rate": 1e-3,
        "entropy_weight": 0.01,
        "adv_norm": False,
        "discount_factor": 0.9,
    },
}
IGNORED_THERE = (
    *("policy.learn.update_per_collect", "policy.learn.discount_factor", "policy.other"),
    *("policy.learn.epoch_per_collect", "policy.load_path", "policy.collect.collector_env_num"),
    *("policy.recompute_adv", "policy.on_policy", "policy.priority", "create.replay_buffer"),
)
NOT_NEEDED_HERE = (
    *("env.manager", "env.replay_path", "create.env.import_names", "policy.collect.collector"),
    *("policy.learn.resume_training", "policy.learn.learner", "create.policy.import_names"),
    *("policy.learn.kl_beta", "policy.learn.kl_type"),  # which need a pretrained model
)


class _Keys:
    """A config by dotted key. What has not been taken at the end is what we know nothing of."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.left = flatten(values)

    def take(self, key: str, default: Any = None, kind: Any = object) -> Any:
        value = self.left.pop(key, default)
        if not isinstance(value, kind):
            raise UserError(f"It needs {key}." if value is None else f"{key} cannot be {value!r}.")
        return list(value) if isinstance(value, tuple) else value

    def number(self, key: str, default: float | None = None, least: float = 0) -> Any:
        value = self.take(key, default, int | float)
        if not least <= value < 1e30:
            raise UserError(f"{key} cannot be {value!r}.")
        return value


def convert_file(text: str) -> Conversion:
    file = PythonConfig(text)
    result = convert(
        file.require("main_config"), file.require("create_config"), file.entry_arguments
    )
    result.inexact |= {line: f"`{text}` is not carried over" for line, text in file.skipped.items()}
    return result


def convert_dicts(dicts: Sequence[Mapping[str, Any]]) -> Conversion:
    if len(dicts) != 2:
        raise UserError("DI-engine's configs go in together: train((main_config, create_config)).")
    result = convert(dicts[0], dicts[1], {})
    is_continuous = result.declared["space"] == "continuous"  # so that another env is refused
    result.values["model"]["action_kind"] = "gaussian" if is_continuous else "categorical"
    return result


def convert(main: Any, create: Any, entry: Mapping[str, Any]) -> Conversion:
    if not (isinstance(main, Mapping) and isinstance(create, Mapping)):
        raise UserError("main_config and create_config should be dicts.")
    require_modest([main, create], "The config")
    keys = _Keys({**main, "create": create})
    algo = keys.take("create.policy.type", kind=str)
    if algo not in LEARN_DEFAULTS:
        raise UserError(f"The policy type {algo} is not supported. Only ppo and a2c are.")
    result = Conversion()
    env = _env(keys, result)
    result.options |= {"algo": algo, "task": "none"}
    learning, steps_an_iteration = _learning(keys, algo, result)

    def in_env_steps(iterations: float) -> int:
        """DI-engine counts PPO's gradient steps and A2C's collects, and acts between collects."""
        return math.ceil(iterations / steps_an_iteration) * learning["collect"]["n_sample"]

    name = re.sub(r"_seed\d+$", "", str(keys.take("exp_name", "")))
    result.values = {
        "exp_name": name or None,
        "seed": entry.get("seed", keys.take("seed", 0)),
        "max_env_step": entry.get("max_env_step") or USUAL_BUDGET,
        "device": "auto" if keys.take("policy.cuda", False) else "cpu",
        "eval": {
            "every_env_steps": in_env_steps(keys.number("policy.eval.evaluator.eval_freq", 1000))
        },
        "env": env,
        "model": _model(keys, algo, result),
        "algo": learning,
    } | result.values
    if result.options["env"] == "atari":
        result.values["eval"]["deterministic"] = True
        result.inexact["env.env_id"] = "FIRE is pressed when a game starts, and not after each life"
    if (saving := "policy.learn.learner.hook.save_ckpt_after_iter") in keys.left:
        result.values["checkpoint"] = {"every_env_steps": in_env_steps(keys.number(saving))}
    if not entry.get("max_env_step"):
        result.inexact["max_env_step"] = (
            f"no budget was found, so it is given {USUAL_BUDGET:,} steps"
        )
    _account_for_the_rest(keys, result)
    return result


def _env(keys: _Keys, result: Conversion) -> dict[str, Any]:
    kind = keys.take("create.env.type", kind=str)
    if kind not in ENV_TYPES:
        raise UserError(f"The env type {kind} is not supported. These are: {', '.join(ENV_TYPES)}.")
    env_id = named = keys.take("env.env_id", IMPLIED_IDS.get(kind), str)
    for retired, successor in RETIRED_IDS.items():
        env_id = re.sub(f"^{retired}$", successor, env_id)
    if env_id != named:
        result.inexact["env.env_id"] = f"Gymnasium has retired {named}, so this uses {env_id}"
    is_atari = kind == "atari"
    evaluators = keys.number("env.evaluator_env_num", 8)
    result.options["env"] = "atari" if is_atari else "gym"
    env = {
        "env_id": env_id,
        "collector_env_num": keys.number("env.collector_env_num", 8),
        "evaluator_env_num": evaluators,
        "n_evaluator_episode": keys.number("env.n_evaluator_episode", evaluators),
        "stop_value": keys.take("env.stop_value", None, int | float | None),
        "frame_stack": keys.number("env.frame_stack", 4 if is_atari else 1),
    }
    manager = keys.take("create.env_manager.type", "base", str)
    if not is_atari:
        env["manager"] = "subprocess" if manager.startswith("subprocess") else "base"
    if keys.take("env.rew_clip", False):
        result.options["reward"] = "clipped"
        result.values["reward"] = {"clip_bounds": [-10.0, None]}
    if not keys.take("env.act_scale", False) and "continuous" in keys.left.values():
        result.inexact["env.act_scale"] = (
            "actions are always clipped and scaled to the env's bounds"
        )
    return env


def _model(keys: _Keys, algo: str, result: Conversion) -> dict[str, Any]:
    at = "policy.model."
    sizes = keys.take(f"{at}encoder_hidden_size_list", [128, 128, 64], list | tuple)
    activation = keys.take(f"{at}activation", Layer("ReLU"))
    model = {
        "obs_norm": bool(keys.take("env.norm_obs.use_norm", False)),
        "encoder_hidden_size_list": sizes,
        "share_encoder": keys.take(f"{at}share_encoder", True, bool),
        "activation": getattr(activation, "name", type(activation).__name__).lower(),
        "weight_init": "torch",
    }
    for head in ("actor", "critic"):
        model[f"{head}_head_layer_num"] = keys.number(f"{at}{head}_head_layer_num", 1)
        model[f"{head}_head_hidden_size"] = keys.number(f"{at}{head}_head_hidden_size", 64)
    if result.options["env"] == "atari":
        if len(sizes) not in (3, 4):
            raise UserError(
                f"{at}encoder_hidden_size_list={sizes} means residual blocks, which we lack."
            )
        # Three convolutions, and then a linear layer with no activation.
        model |= {
            "encoder_hidden_size_list": [*sizes[:3], sizes[-1]],
            "activate_encoder_output": False,
        }
    if algo == "ppo" and keys.take("policy.learn.ppo_param_init", True):
        model["weight_init"] = "di_engine_ppo"

    space = keys.take(f"{at}action_space", keys.take("policy.action_space", "discrete"), str)
    if space not in ("discrete", "continuous"):
        raise UserError(f"{at}action_space={space} is not supported.")
    sigma = keys.take(f"{at}sigma_type", "independent", str)
    bound = keys.take(f"{at}bound_type", None, str | None)
    if space == "continuous":
        is_lowered = model["weight_init"] == "di_engine_ppo" and sigma == "independent"
        model |= {"sigma_type": sigma, "bound_type": bound, "log_std_bounds": [-20.0, 2.0]}
        model["initial_log_std"] = -0.5 if is_lowered else 0.0
    result.declared = {"space": space} | {
        k: keys.take(at + k) for k in ("obs_shape", "action_shape")
    }
    return model


def _learning(keys: _Keys, algo: str, result: Conversion) -> tuple[dict[str, Any], int]:
    """The section, and how many of DI-engine's iterations one collect makes."""
    at = "policy.learn."
    usual = LEARN_DEFAULTS[algo]
    n_sample = keys.number("policy.collect.n_sample", least=1)
    batch_size = keys.number(f"{at}batch_size", 64, 1)
    collect = {
        "n_sample": n_sample,
        "discount_factor": keys.number("policy.collect.discount_factor", usual["discount_factor"]),
        "gae_lambda": keys.number("policy.collect.gae_lambda", 0.95),
    }
    rate = keys.number(f"{at}learning_rate", usual["learning_rate"])
    if f"{at}lr_scheduler.epoch_num" in keys.left:  # which counts collects, despite its name
        end = rate * keys.number(f"{at}lr_scheduler.min_lr_lambda", 0)
        rate = {"start": rate, "end": end, "updates": keys.number(f"{at}lr_scheduler.epoch_num")}
    learn = {
        "batch_size": batch_size,
        "optimizer": "adam",
        "learning_rate": rate,
        "eps": keys.number(f"{at}eps", 1e-8),
        "value_weight": keys.number(f"{at}value_weight", 0.5),
        "entropy_weight": keys.number(f"{at}entropy_weight", usual["entropy_weight"]),
        "adv_norm": "minibatch" if keys.take(f"{at}adv_norm", usual["adv_norm"]) else "none",
        "ignore_done": keys.take(f"{at}ignore_done", False, bool),
        "time_limit_is_done": True,
    }
    result.inexact["policy.collect.n_sample"] = (
        "every step is learnt from; DI-engine drops a surplus"
    )
    if n_sample % batch_size:
        result.inexact[f"{at}batch_size"] = "leftover steps are spread out, and none is repeated"
    if algo == "a2c":
        learn["betas"] = keys.take(f"{at}betas", None, list | tuple | None)
        learn["grad_clip_value"] = keys.number(f"{at}grad_norm", 0.5)
        return {"collect": collect, "learn": learn}, 1

    clip = keys.number(f"{at}clip_ratio", 0.2)
    epochs = keys.number(f"{at}epoch_per_collect", 10, 1)
    clipping = keys.take(f"{at}grad_clip_type", "clip_norm")
    limit = keys.number(f"{at}grad_clip_value", 0.5)
    if clipping not in ("clip_norm", None):
        result.unsupported[f"{at}grad_clip_type"] = f"{clipping}; without it, the norm is clipped"
    learn |= {
        "epoch_per_collect": epochs,
        "value_weight": learn["value_weight"] / 2,  # its PPO halves the squared error
        "clip_ratio": clip,
        "value_clip": clip,
        "value_norm": keys.take(f"{at}value_norm", True, bool),
        "value_norm_type": "std",
        "recompute_adv": keys.take("policy.recompute_adv", True, bool),
        "grad_clip_value": limit if clipping else None,
    }
    return {"collect": collect, "learn": learn}, epochs * math.ceil(n_sample / batch_size)


def _account_for_the_rest(keys: _Keys, result: Conversion) -> None:
    if keys.take("policy.multi_gpu", False):
        result.inexact["policy.multi_gpu"] = "one device is used, so each update sees one share"
    if keys.take("policy.collect.unroll_len", 1) != 1:
        result.unsupported["policy.collect.unroll_len"] = "fragments longer than one step"
    for key, value in keys.left.items():
        if is_under(key, IGNORED_THERE):
            result.left_out[key] = "it has no effect in DI-engine either"
        elif is_under(key, NOT_NEEDED_HERE):
            result.left_out[key] = "it has no bearing on what is learnt"
        elif value is None or value is False:
            result.left_out[key] = "it is turned off"
        elif is_under(key, ["reward_model", "create.reward_model"]):
            result.unsupported["reward_model"] = "a learnt reward"
        else:
            result.unsupported[key] = "we have nothing like it"


def check_against_env(result: Conversion, spec: EnvSpec) -> None:
    """DI-engine is told shapes by hand, and we read them from the env. They may disagree."""
    declared = result.declared
    action = spec.action
    env = result.values["env"]
    if (declared["space"] == "continuous") != bool(action.continuous):
        raise UserError(
            f"The file itself is wrong: its policy is {declared['space']}, but {env['env_id']} has"
            f" {action} actions. Mend env.env_id or action_space."
        )
    [part, *_] = spec.observations.values()
    stack = [env["frame_stack"]] * (env["frame_stack"] > 1)
    found = {
        "obs_shape": [*stack, *part.shape],
        "action_shape": [action.continuous] if action.continuous else list(action.branches),
    }
    for key, shape in found.items():
        if declared[key] not in (None, shape, *shape[: len(shape) == 1]):
            note = (
                f"it says {declared[key]}, but {env['env_id']} has {shape}, which is what is used"
            )
            result.inexact[f"policy.model.{key}"] = note
