"""Composing `policies`, whose sections Hydra's groups do not reach."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from rl_pipeline.cli.changes import Change
from rl_pipeline.config.nested import merge
from rl_pipeline.config.policies import OPTION, POLICY_GROUPS, shadowed_keys

# Gives one group of the config, had the run chosen these options.
LoadOption = Callable[[str, Mapping[str, str]], Any]


def settled_policies(
    values: Mapping[str, Any], typed: Sequence[str], load_option: LoadOption
) -> dict[str, Any]:
    """The `policies` of a composed config. A key that was `typed` wins over a file's own."""
    policies = copy.deepcopy(values["policies"])
    for name, key in shadowed_keys(policies, typed):
        _give_way(policies[name], tuple(key.split(".")), values)
    for own in filter(lambda each: isinstance(each, dict), policies.values()):
        sections = {
            group: own[group] for group in POLICY_GROUPS if isinstance(own.get(group), dict)
        }
        options = {group: each.pop(OPTION) for group, each in sections.items() if OPTION in each}
        for group in options:
            own[group] = merge(load_option(group, options), own[group])
        if "algo" in options and "_target_" not in sections.get("model", ()):
            changes = _model_for_the_algorithm(values["model"], options, load_option)
            own |= {"model": merge(changes, own.get("model") or {})} if changes else {}
    return policies


def _model_for_the_algorithm(
    run: Mapping[str, Any], options: Mapping[str, str], load_option: LoadOption
) -> dict[str, Any]:
    """The keys in which a policy's own algorithm wants another model, unless the user set them."""
    usual = load_option("model", {})
    wanted = load_option("model", options)
    return {key: wanted[key] for key in wanted if run.get(key) == usual.get(key) != wanted[key]}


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
