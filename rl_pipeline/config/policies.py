"""The keys `policies` and `self_play`, and each policy's own view of a run's config."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from rl_pipeline.config.base import (
    Count,
    Fraction,
    FreeForm,
    Names,
    Number,
    Settings,
    absolute,
    absolute_run,
    switched,
)
from rl_pipeline.config.env_schema import without_team
from rl_pipeline.config.errors import suggest
from rl_pipeline.config.nested import flatten, is_under, merge, nest_all
from rl_pipeline.config.signal_schema import DEMO_KEYS

# As opponents.
RANDOM = "random"
PAST_SELVES = "past selves"

OPTION = "_option_"  # in a policy's algo, model or reward: the option that its keys are laid over
ANY_OTHER = "*"  # as a behaviour: each that is not listed gets a policy with these settings
TEAM_CHANGE_SAVES = 5
NOT_IN_NAMES = r'[.<>:"/\\|?*\x00-\x1f]| $'  # a name is part of dotted keys, and of file names
POLICY_GROUPS = ("algo", "model", "reward")
# What policies.NAME may hold. All but `behavior` and `stop_value` are the run's keys of that name.
POLICY_KEYS = (
    *("behavior", *POLICY_GROUPS, "self_play", "max_env_step", "stop_value", "init_from", "eval"),
    *(
        "log.every_env_steps",
        "checkpoint.every_env_steps",
        "checkpoint.keep",
        "cloning",
        "threaded",
    ),
)


class SelfPlaySettings(Settings):
    """The keys of `self_play`."""

    default_files = ("self_play",)
    save_steps: Count
    window: Count
    swap_steps: Count
    team_change: Count | None
    play_against_latest_model_ratio: Fraction
    sampling: Literal["prioritised", "uniform"]
    initial_elo: Number

    @property
    def steps_on_a_team(self) -> int:
        return self.team_change or TEAM_CHANGE_SAVES * self.save_steps


def _absolute_runs(opponents: list[str]) -> list[str]:
    return list(dict.fromkeys(each if each == RANDOM else absolute(each) for each in opponents))


def name_for(behavior: str) -> str:
    """For a policy that the config does not list."""
    return re.sub(NOT_IN_NAMES, "_", behavior) or "_"


def _listed(given: Any) -> Any:
    """A policy may be named with nothing under it."""
    if not isinstance(given, Mapping):
        return {} if given is None else given
    return {name: {} if own is None else own for name, own in given.items()}


def _checked(policies: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each gets its `behavior`. The values are checked once they are laid over the run's."""
    complete = {}
    for name, own in policies.items():
        if name != name_for(name):
            raise ValueError(
                f"{name!r} cannot be part of a file's name. Call it {name_for(name)}, and give it"
                f" behavior: {name}"
            )
        for key in flatten(own):
            if not is_under(key, POLICY_KEYS):
                raise ValueError(f"policies.{name}.{key} is unknown. {suggest(key, POLICY_KEYS)}")
        complete[name] = own | {"behavior": str(own.get("behavior") or name)}
        paths = {key: flatten(own).get(key) for key in ("init_from", *DEMO_KEYS)}
        found = {key: absolute_run(path) for key, path in paths.items() if isinstance(path, str)}
        complete[name] = merge(complete[name], nest_all(found))
        if isinstance(own.get("eval"), Mapping) and "opponents" in own["eval"]:
            raise ValueError(f"policies.{name}.eval.opponents is unknown: all share eval.opponents")
    if len({name.casefold() for name in complete}) < len(complete):
        raise ValueError("two names differ only in case, so their files would be the same")
    if len({own["behavior"] for own in complete.values()}) < len(complete):
        raise ValueError("two of them have the same behavior")
    return complete


SelfPlay = Annotated[SelfPlaySettings | None, BeforeValidator(switched)]
Opponents = Annotated[Names, AfterValidator(_absolute_runs)]
Policies = Annotated[dict[str, FreeForm], BeforeValidator(_listed), AfterValidator(_checked)]


def entry_for(policies: Mapping[str, Any], behavior: str) -> str | None:
    """The name of the entry that has this behaviour's settings, if there is one."""
    names = {own["behavior"]: name for name, own in policies.items()}
    return next(
        (names[each] for each in (behavior, without_team(behavior), ANY_OTHER) if each in names),
        None,
    )


def policy_values(run: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A run's config, as if it trained only this policy. Neither need have been checked."""
    own = dict((run.get("policies") or {}).get(name) or {})
    values = {**run, "policies": {}}
    for group in POLICY_GROUPS:  # a section that names its class takes nothing from the run's
        if isinstance(own.get(group), Mapping) and "_target_" in own[group]:
            del values[group]
    if own.get("self_play") is True:
        own["self_play"] = {}
    env = {key: own.pop(key) for key in ("behavior", "stop_value") if key in own}
    return merge(values, own | {"env": env})


def shadowed_keys(policies: Any, typed: Collection[str]) -> list[tuple[str, str]]:
    """Each policy and key in which a value from a file would hide the run's, which was typed."""
    found = []
    for name, own in policies.items() if isinstance(policies, Mapping) else ():
        held = flatten(own) if isinstance(own, Mapping) else {}
        also_typed = [key.split(".", 2)[-1] for key in typed if is_under(key, [f"policies.{name}"])]
        for key in typed:
            own_key = key.removeprefix("env.") if key == "env.stop_value" else key
            is_held = any(is_under(each, [own_key]) for each in held) or is_under(own_key, held)
            if is_held and not any(is_under(each, [own_key]) for each in also_typed):
                found.append((name, own_key))
    return found


def for_every_policy(changes: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Changes to a saved config, repeated for each policy that has a value of its own for one."""
    typed = flatten(changes)
    more = {
        f"policies.{name}.{key}": typed[as_run_key(f"policies.{name}.{key}")]
        for name, key in shadowed_keys(saved.get("policies"), typed)
    }
    return merge(nest_all(more), changes)


def as_run_key(key: str) -> str:
    """`algo.x` for `policies.NAME.algo.x`. Any other key stays as it is."""
    section, _, rest = key.partition(".")
    inner = rest.partition(".")[2]
    if section != "policies" or not inner:
        return key
    return f"env.{inner}" if inner in ("behavior", "stop_value") else inner
