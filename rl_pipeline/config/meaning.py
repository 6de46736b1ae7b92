"""Which keys make a run the run that it is, and its task the task that it is."""

import re
from collections.abc import Mapping
from typing import Any

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.lending import MAIN
from rl_pipeline.config.nested import flatten, is_same, is_under
from rl_pipeline.config.paths import map_paths
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.config.schema import Config
from rl_pipeline.config.signal_schema import SIGNAL_NAMES

# With no bearing on what is learnt.
BOOKKEEPING = (
    *("exp_name", "wandb", "log", "checkpoint", "check", "env.log_info"),
    *("background", "distributed"),
)
# Under `env`, these say how a task is run and not what it is...
PLUMBING = (
    *("env.collector_env_num", "env.evaluator_env_num", "env.n_evaluator_episode"),
    *("env.stop_value", "env.manager", "env.port", "env.num_areas", "env.no_graphics"),
    *("env.engine", "env.start_timeout", "env.step_timeout", "env.max_restarts"),
    *("env.restart_window", "env.package_version"),
    *("env.base_port", "env.no_graphics_monitor", "env.max_lifetime_restarts"),
    *("env.reconnect_timeout", "env.log_info"),
)
# ...and these how it is learnt.
APPROACH = (
    *("env.features", "env.frame_stack", "env.horizon_steps", "env.episodic_life"),
    *("env.measure_route", "env.measure_place", "env.max_entities", "env.wrappers"),
)
SIGNAL_TRAINING = ("learning_rate", "epoch_per_collect", "batch_size")
# What a checkpoint's weights, optimiser state, values and best score rest on.
FIXED = (
    *("seed", "init_from", "init_progress", "model", "reward", "env", "eval.deterministic"),
    *("eval.opponents", "self_play.initial_elo"),
    *("algo._target_", "algo.demos", "algo.held_out"),
    *("algo.collect.discount_factor", "algo.collect.reward_scaling"),
    *("algo.learn.optimizer", "algo.learn.value_norm", "algo.learn.value_norm_type"),
    *("algo.learn.critic_warmup_updates", "algo.learn.critic_layer_norm"),
)
MOVABLE = (
    *(*PLUMBING, "env.executable", "env.args"),
    *(f"reward.{name}.{key}" for name in SIGNAL_NAMES for key in SIGNAL_TRAINING),
)
# These cannot change to or from null.
FIXED_IF_NULL = ("env.executable", "algo.learn.critic_learning_rate", "self_play")


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key. Runs in which these are equal differ only in their luck."""
    flat = flatten(config)
    return {key: flat[key] for key in flat if not is_under(as_run_key(key), (*BOOKKEEPING, "seed"))}


def task_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Scores can be compared only where this is equal. A curriculum's task is its last lesson."""
    env = dict(config["env"])
    if isinstance(env.get("parameters"), Mapping):
        env["parameters"] = {
            name: value["lessons"][-1]["value"] if _is_course(value) else value
            for name, value in env["parameters"].items()
        }
    flat = flatten(env, "env")
    return {key: flat[key] for key in flat if not is_under(key, PLUMBING + APPROACH)}


def _is_course(value: Any) -> bool:
    return isinstance(value, Mapping) and "lessons" in value


def is_fixed(key: str) -> bool:
    """Whether a resumed run must keep its value for this key."""
    key = as_run_key(key)
    return is_under(key, FIXED) and not is_under(key, MOVABLE)


def changes_of_meaning(was: Config, config: Config) -> list[str]:
    """The keys that differ, and that a run cannot be resumed with."""
    keys = _changes_of_meaning(was, config)
    for name in was.policies:
        if name not in config.policies:
            keys.append(f"policies.{name}")
            continue
        own = _changes_of_meaning(was.of_policy(name), config.of_policy(name))
        keys += [f"policies.{name}.{key}" for key in own if key not in keys]
    return keys


def _changes_of_meaning(was: Config, config: Config) -> list[str]:
    before = _as_a_checkpoint_knows_it(was)
    after = _as_a_checkpoint_knows_it(config)
    changed = [key for key in before | after if not is_same(before.get(key), after.get(key))]
    # What a script or a notebook lent is gone, so a resume must be told where it is now.
    changed = [key for key in changed if not re.search(rf"\b{MAIN}[.:]", str(before.get(key)))]
    toggled = [k for k in FIXED_IF_NULL if (before.get(k, 0) is None) != (after.get(k, 0) is None)]
    return toggled if "self_play" in toggled else [*filter(is_fixed, changed), *toggled]


def _as_a_checkpoint_knows_it(config: Config) -> dict[str, Any]:
    """By dotted key, without what may change within a fixed key.

    A file may have moved: whether it holds the same is judged when it has been read. Of a
    curriculum, a checkpoint rests only on how many lessons there are, and on the last one.
    """
    values = map_paths(config.to_dict(), lambda key, path: path if key == "init_from" else "")
    del values["policies"]
    if isinstance(config.env, PlayerSettings):
        for course in filter(_is_course, values["env"]["parameters"].values()):
            course["lessons"] = [len(course["lessons"]), course["lessons"][-1]["value"]]
    return flatten(values)


def refuse_changes_of_meaning(was: Config, config: Config) -> None:
    if refused := changes_of_meaning(was, config):
        raise UserError(
            f"A resumed run cannot change {', '.join(refused)}: its checkpoint would no longer mean"
            " the same. To start a new run from its weights, use init_from=RUN."
        )
