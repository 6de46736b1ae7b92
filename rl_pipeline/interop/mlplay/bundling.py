"""Gathering the source that a class needs, and no more, so that it runs with NumPy alone.

A user's features may share a file with an encoder that imports torch. So each module is cut down
to the top-level statements that the wanted names depend on.
"""

import ast
import importlib
import importlib.util
import inspect
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import rl_pipeline
from rl_pipeline.config.errors import UserError

ALWAYS_THERE = {"numpy", *sys.stdlib_module_names}
Import = ast.Import | ast.ImportFrom


def bundle(wanted: dict[str, set[str]]) -> dict[str, str]:
    """From {module: names in it} to {module: source}, with every module that those import."""
    needs: dict[str, set[str]] = defaultdict(set)
    sources: dict[str, str] = {}
    queue = list(wanted.items())
    while queue:
        module, names = queue.pop()
        if module in sources and names <= needs[module]:
            continue
        needs[module] |= names
        statements = _cut(module, needs[module])
        sources[module] = "\n".join(map(ast.unparse, statements))
        queue += _imported_by(module, statements)
    return sources


def _cut(module: str, names: set[str]) -> list[ast.stmt]:
    if module == rl_pipeline.__name__:  # whose names are imported lazily
        lines = [f"from {getattr(rl_pipeline, name).__module__} import {name}" for name in names]
        return ast.parse("\n".join(sorted(lines))).body
    try:
        body = ast.parse(inspect.getsource(importlib.import_module(module))).body
    except (OSError, TypeError) as error:
        raise UserError(f"The source of the module {module} cannot be found.") from error
    statements = [single for statement in body for single in _one_name_each(statement)]
    needed = names | {"annotations"}  # `from __future__ import annotations` stays
    kept: set[ast.stmt] = set()
    while fresh := {each for each in statements if _defines(each) & needed} - kept:
        kept |= fresh
        nodes = (node for statement in fresh for node in ast.walk(statement))
        needed |= {node.id for node in nodes if isinstance(node, ast.Name)}
    return [statement for statement in statements if statement in kept]


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [
            ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names
        ]
    return [statement]


def _defines(node: ast.AST) -> set[str]:
    """The module's names that a statement binds or fills in."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, Import):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.If) and any(
        word in ast.unparse(node.test) for word in ("__main__", "TYPE_CHECKING")
    ):
        return set()
    if isinstance(node, ast.Name | ast.Subscript | ast.Attribute):
        stored = isinstance(node.ctx, ast.Store)
        return {name.id for name in ast.walk(node) if stored and isinstance(name, ast.Name)}
    return set().union(*map(_defines, ast.iter_child_nodes(node)))


def _imported_by(module: str, statements: list[ast.stmt]) -> Iterable[tuple[str, set[str]]]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(relative, sys.modules[module].__package__)
            if _must_travel(source, module):
                yield source, {alias.name for alias in node.names}
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if _must_travel(alias.name, module):
                    attributes = (each for each in nodes if isinstance(each, ast.Attribute))
                    owner = alias.asname or alias.name
                    yield alias.name, {a.attr for a in attributes if ast.unparse(a.value) == owner}


def _must_travel(imported: str, importer: str) -> bool:
    package = imported.partition(".")[0]
    if package in ALWAYS_THERE:
        return False
    file = Path(getattr(importlib.import_module(package), "__file__", None) or ".")
    is_library = any(file.is_relative_to(sysconfig.get_path(key)) for key in ("purelib", "platlib"))
    if is_library and package not in (rl_pipeline.__name__, importer.partition(".")[0]):
        raise UserError(
            f"The features need {package}, through {importer}. An exported player has only NumPy"
            " and the standard library."
        )
    return True
