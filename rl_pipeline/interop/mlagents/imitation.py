"""ML-Agents' learnt reward signals and `behavioral_cloning` as our keys, and back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_pipeline.config.schedules import last_count
from rl_pipeline.config.schema import Config, PPOSettings
from rl_pipeline.config.signal_schema import SIGNAL_NAMES, GAILSettings
from rl_pipeline.interop.mlagents.trainer_schema import GAIL, Behavior, LearntSignal, Network

# Each of ours, and the setting of a behaviour that it comes from.
SECTIONS = {f"reward.{name}": f"reward_signals.{name}" for name in SIGNAL_NAMES}
SECTIONS["cloning"] = "behavioral_cloning"
CLONING_EPOCHS = 3  # its default, whatever the trainer's num_epoch is
# These decide how large a model's raw output is, and so what the file's `strength` comes to.
AS_IN_MLAGENTS: dict[str, dict[str, Any]] = {
    "curiosity": {"forward_trains_features": True, "per_action": False, "cap": None},
    "gail": {"penalty_weight": 10.0, "penalty": "unit_slope"},
}


def learnt_signals(behavior: Behavior) -> dict[str, LearntSignal]:
    """Those that have any strength."""
    listed = {name: getattr(behavior.reward_signals, name) for name in SIGNAL_NAMES}
    return {name: each for name, each in listed.items() if each is not None and each.strength}


def lacks_extrinsic(behavior: Behavior) -> bool:
    listed = behavior.reward_signals.model_fields_set
    return bool(listed) and "extrinsic" not in listed


def imitation_values(behavior: Behavior) -> dict[str, Any]:
    """By dotted key, for the sections that it has."""
    values: dict[str, Any] = {}
    for name, signal in learnt_signals(behavior).items():
        values[f"reward.{name}"] = _signal_values(signal) | AS_IN_MLAGENTS.get(name, {})
    if values and lacks_extrinsic(behavior):
        values["reward.weights.env"] = 0.0
    cloning = behavior.behavioral_cloning
    if cloning is not None and cloning.strength:
        values["cloning"] = {
            "demos": cloning.demo_path,
            "strength": cloning.strength,
            "steps": cloning.steps,
            "epoch_per_collect": cloning.num_epoch or CLONING_EPOCHS,
            "batch_size": cloning.batch_size or None,
            "samples_per_update": cloning.samples_per_update or None,
        }
    return values


def _signal_values(signal: LearntSignal) -> dict[str, Any]:
    network = signal.network_settings or Network(hidden_units=signal.encoding_size)
    values: dict[str, Any] = {
        "strength": signal.strength,
        "balanced": False,
        "discount_factor": signal.gamma,
        "learning_rate": signal.learning_rate,
        "epoch_per_collect": None,
        "batch_size": None,
        "encoder_hidden_size_list": [network.hidden_units] * max(network.num_layers, 1),
        "obs_scaling": "std" if network.normalize else "none",
        "vis_encode_type": network.vis_encode_type,
    }
    if isinstance(signal, GAIL):
        values["demos"] = signal.demo_path
        values |= signal.model_dump(include={"use_actions", "use_vail"})
    return values


def drop_absent_recordings(behavior: Behavior) -> Iterator[str]:
    """Take out each section whose `demo_path` leads nowhere, and name it."""
    for holder, key, name in (
        (behavior.reward_signals, "gail", SECTIONS["reward.gail"]),
        (behavior, "behavioral_cloning", SECTIONS["cloning"]),
    ):
        section = getattr(holder, key)
        if section and section.strength and not Path(section.demo_path).expanduser().exists():
            setattr(holder, key, None)
            yield name


def their_imitation_settings(config: Config) -> dict[str, Any]:
    """By their dotted keys, under a behaviour."""
    values: dict[str, Any] = {}
    for name, signal in config.signals.items():
        values[f"reward_signals.{name}"] = theirs = {
            "strength": signal.strength,
            "gamma": signal.discount_factor,
            "learning_rate": signal.learning_rate,
            "network_settings": {
                "hidden_units": signal.encoder_hidden_size_list[-1],
                "num_layers": len(signal.encoder_hidden_size_list),
                "normalize": signal.obs_scaling != "none",
                "vis_encode_type": signal.vis_encode_type or "fully_connected",
            },
        }
        if isinstance(signal, GAILSettings):
            theirs["demo_path"] = signal.demos
            theirs |= signal.model_dump(include={"use_actions", "use_vail"})
    if (cloning := config.cloning) is not None:
        epochs = config.algo.learn.epoch_per_collect if isinstance(config.algo, PPOSettings) else 1
        values["behavioral_cloning"] = {
            "demo_path": cloning.demos,
            "strength": cloning.strength,
            "steps": config.max_env_step if cloning.steps is None else cloning.steps,
            "num_epoch": cloning.epoch_per_collect or last_count(epochs),
            "batch_size": cloning.batch_size,
            "samples_per_update": cloning.samples_per_update or 0,
        }
    return values
