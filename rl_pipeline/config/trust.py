"""Keeping a config that was read from a run folder from running code."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_pipeline.config.env_schema import EDITOR
from rl_pipeline.config.errors import UntrustedRunError
from rl_pipeline.config.nested import flatten, is_under
from rl_pipeline.config.paths import places_of
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.config.reward_schema import FIELD_TERM
from rl_pipeline.config.schema import BUILT_IN_SETTINGS, Config
from rl_pipeline.config.shell import command_line

RACE_FEATURES = ("RaceFeatures", "ClassicRaceFeatures")
# Each only in its own place: as `env.features`, our UnityEnv would start any program.
BUILT_IN_TARGETS = {f"{group}._target_": set(names) for group, names in BUILT_IN_SETTINGS.items()}
BUILT_IN_TARGETS["env.features._target_"] = {f"rl_pipeline.{name}" for name in RACE_FEATURES}
# Whatever their arguments, these only change the numbers that pass through them.
HARMLESS_WRAPPERS = {
    "gymnasium.wrappers": (
        *("ClipAction", "ClipReward", "FilterObservation", "FlattenObservation"),
        *("FrameStackObservation", "GrayscaleObservation", "MaxAndSkipObservation"),
        *("NormalizeReward", "RecordEpisodeStatistics", "RescaleAction", "ResizeObservation"),
        *("TimeAwareObservation", "TimeLimit"),
    ),
    "minigrid.wrappers": (
        *("FlatObsWrapper", "FullyObsWrapper", "ImgObsWrapper", "OneHotPartialObsWrapper"),
        *("RGBImgObsWrapper", "RGBImgPartialObsWrapper"),
    ),
}


def check_trust(
    config: Config,
    typed: Mapping[str, Any],
    source: Path,
    trust: bool,
    given_folders: Sequence[Path] = (),
    saved_folders: Sequence[Path] = (),
    needed: tuple[str, ...] = ("",),
) -> list[Path]:
    """The one decision on whether a saved config may be built. Gives the folders to import from.

    What the user `typed` is theirs. `needed` are the starts of the keys that will be used.
    """
    given = flatten(typed)
    flat = flatten(config.to_dict())
    if trust:
        moved = [Path(places_of(str(folder), source)[0]) for folder in saved_folders]
        return list(dict.fromkeys([*given_folders, *moved, Path.cwd()]))
    used = [key for key in flat if as_run_key(key).startswith(needed)]
    refuse_code({key: flat[key] for key in used if not is_under(key, given)}, source)
    # The working folder may be the stranger's, and libraries try optional imports from it.
    is_wanted = any(_names_code(*item) for item in given.items())
    return list(dict.fromkeys([*given_folders, *[Path.cwd()] * is_wanted]))


def refuse_code(values: Mapping[str, Any], source: Path) -> None:
    if foreign := [f"{key}={value}" for key, value in values.items() if _names_code(key, value)]:
        raise UntrustedRunError(
            f"{source} names code that is not part of rl_pipeline: {', '.join(foreign)}."
        )


def resume_command(folder: str, configs: Iterable[Config], needs_trust: bool = False) -> str:
    items = (item for config in configs for item in flatten(config.to_dict()).items())
    needs_trust = needs_trust or any(_names_code(*item) for item in items)
    return command_line(["resume", folder, *(["--trust"] if needs_trust else [])])


def _names_code(key: str, value: Any) -> bool:
    key = as_run_key(key)
    if key == "env.wrappers":
        return not (isinstance(value, list) and all(map(_is_harmless_wrapper, value)))
    if key.startswith("reward.terms.") and key.endswith("._target_"):
        return value != FIELD_TERM
    if key.endswith("._target_"):
        return str(value) not in BUILT_IN_TARGETS.get(key, ())
    is_section = key in (*BUILT_IN_SETTINGS, "env.features", "model.encoder")
    is_section |= key.rpartition(".")[0] == "reward.terms"
    return (
        (key == "env.env_id" and ":" in str(value))
        or (key == "env.executable" and value not in (None, EDITOR))
        or (is_section and value is not None)  # where a bare name stands for its _target_
        or (key in ("env.args", "callbacks") and bool(value))
    )


def _is_harmless_wrapper(section: Any) -> bool:
    target = section.get("_target_") if isinstance(section, Mapping) else section
    module, _, name = str(target).rpartition(".")
    return name in HARMLESS_WRAPPERS.get(module, ())
