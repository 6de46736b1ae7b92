"""Building the class that a config section names, whether ours or the user's."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rl_pipeline.config.base import Target
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.lending import MAIN, lent
from rl_pipeline.config.schema import BUILT_IN_SETTINGS
from rl_pipeline.config.validation import explain


def make_importable(folders: Iterable[Path]) -> None:
    """Let targets and `module:ID` come from the user's folders."""
    for folder in folders:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def import_module(name: str, key: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports failed
        raise UserError(
            f"{key}: there is no module {name}. Install it, run from its folder,"
            " or name that folder with --config-dir."
        ) from None


def locate(target: str, key: str) -> Callable[..., Any]:
    module_name, _, name = target.rpartition(".")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise UserError(f"{key}={target!r}: name a class as module.Class.")
    return member_of(module_name, name, key)


def member_of(module_name: str, name: str, key: str, also: Iterable[str] = ()) -> Any:
    """`also` are other names that the user may have meant."""
    if module_name == MAIN and name in lent:
        return lent[name]
    module = import_module(module_name, key)
    if hasattr(module, name):
        return getattr(module, name)
    if module_name == MAIN:
        raise UserError(
            f"{key}: {name} was part of the script or notebook that trained this run. Put it in a"
            f" module, and name it there with {key.removesuffix('._target_')}=..."
        )
    advice = suggest(name, [*members_of(module_name), *also])
    raise UserError(f"{key}: {module_name} has no {name}. {advice}")


def members_of(module_name: str) -> list[str]:
    """The public names in a module that has been imported."""
    return [name for name in dir(sys.modules[module_name]) if not name.startswith("_")]


def build(section: Target, key: str, **context: Any) -> Any:
    """Call the section's class with its settings, and with those parts of `context` it names."""
    target = locate(section.target, key)
    parameters = inspect.signature(target).parameters
    settings = section.arguments()
    given = {name: value for name, value in context.items() if name in parameters}
    _check_names(parameters.values(), settings, given, key)
    try:
        return target(**given, **settings)
    except ValidationError as error:  # a subclass of ours, which checks its settings itself
        schemas = BUILT_IN_SETTINGS.get(key, {}).values()
        used = [schema for schema in schemas if schema.__name__ == error.title]
        raise explain(error, {key: used[0]} if used else {}, key) from None


def _check_names(
    parameters: Iterable[inspect.Parameter],
    settings: dict[str, Any],
    given: dict[str, Any],
    key: str,
) -> None:
    takes_any_name = False
    named = {}
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_any_name = True
        elif parameter.kind is not parameter.VAR_POSITIONAL and parameter.name not in given:
            named[parameter.name] = parameter
    for name in settings:
        if name in given or not (name in named or takes_any_name):
            raise UserError(f"Unknown key {key}.{name}. {suggest(name, named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in settings:
            raise UserError(f"{key}.{name} needs a value: add {key}.{name}=...")
