"""Upgrading a checkpoint of format 1. No other code knows that format's names."""

import copy
from collections.abc import Mapping
from typing import Any

Content = Mapping[str, Any]

NOT_PARAMETERS = ("inputs.", "value_scale.")  # a policy's running statistics
CRITIC = ("critic_body.", "critic_head.")


def upgrade_format_1(old: Content) -> dict[str, Any]:
    """The content of the same checkpoint in format 2. It reads no file, and changes nothing."""
    trainer = old["trainer"]
    source = trainer["source"]
    curriculum = source.get("curriculum")
    if curriculum is not None:
        source = source["collector"]
    env, episodes = _episodes(source.get("episodes"), old["config"]["env"])
    if "unseen" in source:  # a collector's; that of demonstrations is unchanged
        source = {"generator": source["generator"], "pending_statistics": source["unseen"]}
    policy = {
        "spec": _spec(old["spec"]),
        "weights": old["policy"],
        "algorithm": _algorithm(trainer["algorithm"], old),
        "counters": _counters(trainer),
        "best": {
            "evaluation": trainer["best"],
            "recent_episodes": trainer["recent_games"],
            "lessons_left": trainer["lessons_left"],
        },
        "source": source,
        "episodes": episodes,
    }
    return {
        "format_version": 2,
        "config": old["config"],
        "code_folders": old["code_folders"],
        "inputs": old["run"].get("inputs", {}),  # the first checkpoints had no digests
        "policies": {"default": policy},
        "env": env,
        "curriculum": curriculum,
        "records": old["run"]["records"],
        "random_state": old["run"]["randomness"],
        "wall_seconds": old["run"]["wall_seconds"],
    }


def _spec(spec: Content) -> Content:
    """The first checkpoints said nothing of bounds or layouts, and their policies never ask."""
    if "sums_rewards" in spec:
        return spec
    parts = {name: {**part, "is_legacy": True} for name, part in spec["observations"].items()}
    return {**spec, "observations": parts, "sums_rewards": True}


def _counters(trainer: Content) -> dict[str, Any]:
    start_steps, start_fraction = trainer["schedules_from"]
    return {
        "max_env_step": trainer["budget"],
        "stop_value": trainer["stop_value"],
        "env_steps": trainer["env_steps"],
        "updates": trainer["updates"],
        "training_seconds": trainer["training_seconds"],
        "is_done": trainer["is_done"],
        "last_iteration_steps": trainer["reviewed_steps"],
        "last_fraction": trainer["fraction"],
        "schedule_start_steps": start_steps,
        "schedule_start_fraction": start_fraction,
    }


def _episodes(saved: Content | None, env_config: Content) -> tuple[Any, Content | None]:
    """The env's own state, and the policy's part in the episodes under way.

    Each wrapper held the next under "env". From the outside in they were chunks, the frame stack,
    the features and the reward, of which only the reward was always there.
    """
    if saved is None:
        return None, None
    wrapper = saved["env"]
    controller = dict.fromkeys(("features", "frame_stack", "chunks"))
    if env_config["horizon_steps"] > 1:
        controller["chunks"] = wrapper["queue"] | _without(wrapper, "env", "queue")
        wrapper = wrapper["env"]
    if env_config["frame_stack"] > 1:
        controller["frame_stack"] = wrapper["view"]
        wrapper = wrapper["env"]
    if env_config["features"] is not None:
        controller["features"] = wrapper["view"]
        wrapper = wrapper["env"]
    controller |= {"memory": saved["rows"]["memory"], "waiting": saved["waiting"]}
    return wrapper["env"], {
        "reward": _without(wrapper, "env"),
        "controller": controller,
        "rollout": _without(saved["rows"], "memory"),
    }


def _algorithm(state: Any, old: Content) -> Any:
    """A user's own state is left as it is, but a subclass of ours may hold ours anywhere in it."""
    if not isinstance(state, dict):
        return state
    upgraded = copy.copy(state)  # of the same type, since a module's state has more than its keys
    if not _is_our_optimizer(state.get("optimizer")):
        for key, item in state.items():
            upgraded[key] = _algorithm(item, old)
        return upgraded
    if "critic_optimizer" in state:
        critic = [name for name in old["policy"] if name.startswith(CRITIC)]
        upgraded["critic_optimizer"] = _by_name(state["critic_optimizer"], critic, old["policy"])
    else:  # cloning
        upgraded["held_out_loss"] = upgraded.pop("loss")
    upgraded["optimizer"] = _by_name(state["optimizer"], _trained_names(old), old["policy"])
    return upgraded


def _is_our_optimizer(state: Any) -> bool:
    return isinstance(state, Mapping) and state.keys() == {"steps", "momenta", "squares"}


def _trained_names(old: Content) -> list[str]:
    """The weights that the main optimizer of a built-in model trained, in its order."""
    algo = old["config"]["algo"]
    left_out: tuple[str, ...] = NOT_PARAMETERS
    if algo.get("demos") or algo.get("learn", {}).get("critic_learning_rate") is not None:
        left_out += CRITIC
    is_std_learnt = old["config"]["model"].get("sigma_type", "independent") == "independent"
    if not (is_std_learnt and old["spec"]["action"]["continuous"]):
        left_out += ("log_std",)
    return [name for name in old["policy"] if not name.startswith(left_out)]


def _by_name(optimizer: Content, names: list[str], weights: Content) -> dict[str, Any]:
    """Its lists as dicts, by the parameters' names.

    A file does not say which tensors of a user's module are buffers or frozen. Where there are any,
    the shapes do not line up, and positions stay as the keys.
    """
    shapes = [tensor.shape for tensor in optimizer["momenta"]]
    lines_up = shapes == [getattr(weights[name], "shape", None) for name in names]
    keys = names if lines_up else range(len(shapes))
    return {
        "steps": optimizer["steps"],
        "momenta": dict(zip(keys, optimizer["momenta"], strict=True)),
        "squares": dict(zip(keys, optimizer["squares"], strict=True)),
    }


def _without(state: Content, *keys: str) -> dict[str, Any]:
    return {key: item for key, item in state.items() if key not in keys}
