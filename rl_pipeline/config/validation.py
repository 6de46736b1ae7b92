"""Checking a config against the schema, and saying what is wrong in the user's own keys."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.policies import OPTION, POLICY_GROUPS, policy_values
from rl_pipeline.config.schema import BUILT_IN_SETTINGS, GROUPS, Config, settings_type

NEAR_ENOUGH = 0.7  # difflib's similarity, from 0 to 1


def validate(values: Mapping[str, Any]) -> Config:
    """The checked config, or a UserError that lists every mistake in it."""
    config = _validate(values)
    for name, own in config.policies.items():
        for group in POLICY_GROUPS:
            if isinstance(option := own.get(group), str) and "." not in option:
                raise UserError(
                    f"policies.{name}.{group}: in a file, write `{group}: {{{OPTION}: {option}}}`."
                )
        try:
            _validate(policy_values(config.to_dict(), name))
        except UserError as error:
            raise UserError(f"In policies.{name}: {error}") from None
    if config.policies and config.behavior is not None:  # which picks one of them
        return config.of_behavior(config.behavior)
    return config


def _validate(values: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        schemas = {group: settings_type(group, values.get(group)) for group in GROUPS}
        raise explain(error, schemas) from None


def explain(
    error: ValidationError, schemas: Mapping[str, type[BaseModel]], section: str = ""
) -> UserError:
    """One line for each mistake. `schemas` has the groups in use; `section` is where we are."""
    valid_keys = [*keys_of(Config), "experiment"]
    for group, schema in schemas.items():
        valid_keys += keys_of(schema, f"{group}.")
    return describe_problems(error, valid_keys, section)


def describe_problems(error: ValidationError, valid_keys: list[str], section: str) -> UserError:
    lines = [_describe(problem, section, valid_keys) for problem in error.errors()]
    return UserError("\n".join(lines))


def keys_of(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from keys_of(kind, f"{key}.")


def _describe(problem: ErrorDetails, section: str, valid_keys: list[str]) -> str:
    key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        if isinstance(value, Mapping):  # name the whole key, as it was typed
            key = next(iter(flatten(value, key)), key)
        return f"Unknown key {key}. {_advice(key, valid_keys)}"
    if problem["type"] == "missing":
        return f"{key} needs a value: add {key}=..."
    if problem["type"] == "model_type":
        return f"{key}={value!r}: should be a section of keys, set as {key}.KEY=VALUE."
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not reason.endswith((".", "?")):
        reason += "."
    if not key or reason.startswith(f"{key}."):  # a check on a whole section names the key itself
        return reason
    return f"{key}: {reason}" if isinstance(value, Mapping) else f"{key}={value!r}: {reason}"


def _advice(key: str, valid_keys: list[str]) -> str:
    group = key.partition(".")[0]
    for schema in BUILT_IN_SETTINGS.get(group, {}).values():
        if key in keys_of(schema, f"{group}."):
            return f"It is a setting of {schema.default_files[-1].replace('/', '=')}."

    parent, _, name = key.rpartition(".")

    def similarity(valid: str) -> float:
        """A right name in the wrong section is as near as a typo in the right section."""
        valid_parent, _, valid_name = valid.rpartition(".")
        of_names = SequenceMatcher(None, name.lower(), valid_name).ratio()
        return 0.8 * of_names + 0.2 * SequenceMatcher(None, parent, valid_parent).ratio()

    nearest = max(valid_keys, key=similarity)
    if similarity(nearest) >= NEAR_ENOUGH:
        return f"Did you mean {nearest}?"
    siblings = [valid.rpartition(".") for valid in valid_keys]
    names = [valid_name for section, _, valid_name in siblings if section == parent]
    return suggest(name, names) if names else "Add --cfg job to see every key."
