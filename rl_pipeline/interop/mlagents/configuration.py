"""configuration.yaml: a run's settings in ML-Agents' own words, as far as it has words for them."""

from collections.abc import Mapping
from typing import Any

import yaml

from rl_pipeline.config.env_schema import EDITOR
from rl_pipeline.config.nested import flatten, merge, nest_all
from rl_pipeline.config.schema import Config
from rl_pipeline.interop.mlagents.trainer_config import trainer_config, without_team
from rl_pipeline.interop.mlagents.trainer_keys import BEHAVIOR_KEYS, GAME_KEYS, SCHEDULED_KEYS
from rl_pipeline.interop.mlagents.trainer_schema import Behavior
from rl_pipeline.interop.mlagents.trainer_yaml import LEARNT_SIGNALS

HEADER = """\
# This run's settings in the format of mlagents-learn, written by rl_pipeline.
# config.yaml is the full record: it also has the settings that this format lacks.
"""
# Training went on without these, if the file had them.
NOT_USED = {
    "self_play": True,
    "behavioral_cloning": True,
    "framework": True,
    "reward_signals": set(LEARNT_SIGNALS),
}


def configuration_text(config: Config, given: Mapping[str, Any]) -> str:
    """`given` is the trainer config that the run was started with, if any. The run's values win."""
    ours = flatten(config.to_dict())
    name = without_team(ours["env.behavior"])
    trainer = trainer_config(given, name)
    as_given = (trainer.behavior or Behavior()).model_dump(
        mode="json",
        exclude=NOT_USED,  # type: ignore[arg-type]
        exclude_none=True,
    )
    behavior = merge(as_given, nest_all(_behavior_values(ours)))

    game = _by_table(ours, GAME_KEYS)
    executable = ours["env.executable"]
    game["env_settings.env_path"] = None if executable == EDITOR else executable
    game["env_settings.seed"] = config.seed
    game["checkpoint_settings.run_id"] = config.exp_name
    game["torch_settings.device"] = None if config.device == "auto" else config.device
    content = merge(trainer.file.model_dump(mode="json"), nest_all(game))
    content["behaviors"] = {name: behavior}
    content["default_settings"] = None
    return HEADER + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def _by_table(ours: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {theirs: ours[key] for theirs, key in keys.items() if ours.get(key) is not None}


def _behavior_values(ours: Mapping[str, Any]) -> dict[str, Any]:
    values = _by_table(ours, BEHAVIOR_KEYS) | _network_values(ours)
    values["keep_checkpoints"] = ours["checkpoint.keep"] or -1
    values["even_checkpoints"] = False  # checkpoint_interval has been worked out
    for name, key in SCHEDULED_KEYS.items():
        is_linear = f"{key.ours}.start" in ours
        start = ours.get(f"{key.ours}.start" if is_linear else key.ours)
        if start is not None:
            values[f"hyperparameters.{name}"] = start
            values[f"hyperparameters.{name}_schedule"] = "linear" if is_linear else "constant"
    return values


def _network_values(ours: Mapping[str, Any]) -> dict[str, Any]:
    values = _by_table(
        ours,
        {
            "hyperparameters.shared_critic": "model.share_encoder",
            "network_settings.normalize": "model.obs_norm",
            "network_settings.vis_encode_type": "model.vis_encode_type",
        },
    )
    convolutions = len(ours.get("model.kernel_size", ()))
    if widths := ours.get("model.encoder_hidden_size_list", [])[convolutions:]:
        values["network_settings.hidden_units"] = widths[-1]
        values["network_settings.num_layers"] = len(widths)
    memory = {key: ours.get(f"model.{key}") for key in ("sequence_length", "memory_size")}
    values["network_settings.memory"] = memory if memory["memory_size"] else None
    return values
