"""configuration.yaml: a run's settings in ML-Agents' own words, as far as it has words for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from rl_pipeline.config.env_schema import EDITOR, UnitySettings, without_team
from rl_pipeline.config.nested import flatten, merge, nest_all
from rl_pipeline.config.parameters import Course, Criterion, Sampler, Value
from rl_pipeline.config.schema import Config
from rl_pipeline.config.signal_schema import SIGNAL_NAMES
from rl_pipeline.interop.mlagents.imitation import their_imitation_settings
from rl_pipeline.interop.mlagents.trainer_config import checked_file, trainer_config
from rl_pipeline.interop.mlagents.trainer_keys import GAME_KEYS, TRAINERS, trainer_type_of
from rl_pipeline.interop.mlagents.trainer_schema import BEHAVIOR_TYPES, SelfPlay

HEADER = """\
# This run's settings in the format of mlagents-learn, written by rl_pipeline.
# config.yaml is the full record: it also has the settings that this format lacks.
"""
# Training went on without these, if the file had them, or else our own keys say how.
NOT_USED = {
    "self_play": True,
    "behavioral_cloning": True,
    "framework": True,
    "reward_signals": set(SIGNAL_NAMES),
}
# Unless they are given, our own defaults apply and not ML-Agents'.
OPTIONAL_ENV_KEYS = {
    "base_port",
    "max_lifetime_restarts",
    "restarts_rate_limit_n",
    "restarts_rate_limit_period_s",
}
# With these, a command that is given this file would replace or resume the run unasked.
OF_ONE_COMMAND = {"force", "resume", "load_model"}


def configuration_text(config: Config, trained: Sequence[Config], given: Mapping[str, Any]) -> str:
    """`trained` has each policy's own config, and `given` is the run's trainer config, if any."""
    ours = flatten(config.to_dict())
    file = checked_file(given)
    behaviors = {without_team(str(each.behavior)): each for each in trained}
    name = next(iter(behaviors))

    game = _by_table(ours, GAME_KEYS)
    executable = ours["env.executable"]
    game["env_settings.env_path"] = None if executable == EDITOR else executable
    game["env_settings.seed"] = config.seed
    if "run_id" not in file.checkpoint_settings.model_fields_set:
        game["checkpoint_settings.run_id"] = config.exp_name
    game["torch_settings.device"] = None if config.device == "auto" else config.device
    unset = OPTIONAL_ENV_KEYS - file.env_settings.model_fields_set
    left_out = {"env_settings": unset, "checkpoint_settings": OF_ONE_COMMAND}
    content = merge(file.model_dump(mode="json", exclude=left_out), nest_all(game))
    assert isinstance(config.env, UnitySettings)
    content["environment_parameters"] = {
        key: _parameter(parameter, name) for key, parameter in config.env.parameters.items()
    }
    content["behaviors"] = {key: _behavior(key, each, given) for key, each in behaviors.items()}
    content["default_settings"] = None
    return HEADER + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def _behavior(name: str, config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """As it was given, where the run's own values do not say otherwise."""
    is_covered = name in checked_file(given).behaviors or given.get("default_settings") is not None
    behavior = trainer_config(given, name).behavior if is_covered else None
    trainer_type = trainer_type_of(config.algo.target)
    schema = BEHAVIOR_TYPES[trainer_type]
    as_given = (behavior if type(behavior) is schema else schema()).model_dump(
        mode="json",
        exclude=NOT_USED,  # type: ignore[arg-type]
        exclude_none=True,
    )
    values = _behavior_values(flatten(config.to_dict()), trainer_type)
    values |= their_imitation_settings(config) | {"trainer_type": trainer_type}
    if config.self_play is not None:
        values["self_play"] = config.self_play.model_dump(include=set(SelfPlay.model_fields))
        values["self_play"]["team_change"] = config.self_play.steps_on_a_team
    return merge(as_given, nest_all(values))


def _by_table(ours: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {theirs: ours[key] for theirs, key in keys.items() if ours.get(key) is not None}


def _behavior_values(ours: Mapping[str, Any], trainer_type: str) -> dict[str, Any]:
    keys = TRAINERS[trainer_type]
    # Its sizes take no schedule, so they are given as they end.
    ends = {key.removesuffix(".end"): ours[key] for key in ours if key.endswith(".end")}
    values = _by_table({**ours, **ends}, keys.plain) | _network_values(ours)
    if trainer_type == "sac":
        values.pop("hyperparameters.shared_critic", None)
    values["keep_checkpoints"] = ours["checkpoint.keep"] or -1
    values["even_checkpoints"] = False  # checkpoint_interval has been worked out
    for name, key in keys.scheduled.items():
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
            "network_settings.goal_conditioning_type": "model.goal_conditioning_type",
        },
    )
    convolutions = len(ours.get("model.kernel_size", ()))
    if widths := ours.get("model.encoder_hidden_size_list", [])[convolutions:]:
        values["network_settings.hidden_units"] = widths[-1]
        values["network_settings.num_layers"] = len(widths)
    memory = {key: ours.get(f"model.{key}") for key in ("sequence_length", "memory_size")}
    values["network_settings.memory"] = memory if memory["memory_size"] else None
    return values


def _parameter(parameter: Value | Course, behavior: str) -> Any:
    if not isinstance(parameter, Course):
        return _value(parameter)
    lessons = [
        {
            "name": lesson.name or f"Lesson{number}",
            "value": _value(lesson.value),
            "completion_criteria": lesson.until and _criteria(lesson.until, behavior),
        }
        for number, lesson in enumerate(parameter.lessons)
    ]
    return {"curriculum": lessons}


def _criteria(until: Criterion, behavior: str) -> dict[str, Any]:
    return {
        "behavior": until.behavior or behavior,
        "measure": "progress" if until.score is None else "reward",
        "threshold": until.progress if until.score is None else until.score,
        "min_lesson_length": until.episodes,
        "signal_smoothing": until.smoothing,
        "require_reset": until.reset,
    }


def _value(value: Value) -> Any:
    def sampler(kind: str, **parameters: Any) -> dict[str, Any]:
        return {"sampler_type": kind, "sampler_parameters": parameters}

    if not isinstance(value, Sampler):
        return value
    if value.uniform:
        return sampler("uniform", min_value=value.uniform[0], max_value=value.uniform[1])
    if value.gaussian:
        return sampler("gaussian", mean=value.gaussian[0], st_dev=value.gaussian[1])
    return sampler("multirangeuniform", intervals=[list(each) for each in value.intervals])
