"""Composing `policies`, whose sections Hydra's groups do not reach."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from rl_pipeline.cli.changes import Change
from rl_pipeline.config.nested import merge
from rl_pipeline.config.policies import OPTION, POLICY_GROUPS, shadowed_keys


def settled_policies(
    values: Mapping[str, Any], typed: Sequence[str], load_option: Callable[[str, str], Any]
) -> dict[str, Any]:
    """The `policies` of a composed config. A key that was `typed` wins over a file's own."""
    policies = copy.deepcopy(values["policies"])
    for name, key in shadowed_keys(policies, typed):
        _give_way(policies[name], tuple(key.split(".")), values)
    for own in policies.values():
        for group in POLICY_GROUPS if isinstance(own, dict) else ():
            if isinstance(own.get(group), dict) and OPTION in own[group]:
                option = load_option(group, own[group].pop(OPTION))
                own[group] = merge(option, own[group])
    return policies


def _give_way(own: dict[str, Any], path: tuple[str, ...], run: Mapping[str, Any]) -> None:
    """Take a key out of a policy or, in a section that stands alone, give it the run's value."""
    section = own.get(path[0])
    if isinstance(section, dict) and section.keys() & {OPTION, "_target_"}:
        Change(path, None).apply(own)  # since one dict would be merged into another
        Change(path, reduce(lambda inner, key: inner[key], path, run)).apply(own)
        return
    for key in path[:-1]:
        if not isinstance(own.get(key), dict):  # such as a number where a schedule was typed
            own.pop(key, None)
            return
        own = own[key]
    own.pop(path[-1], None)
