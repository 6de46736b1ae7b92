"""YAML as Hydra's config files are written.

OmegaConf has such a loader, but it is private, and its limits differ from one release to the next.
"""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

TAG = "tag:yaml.org,2002:"
EXPONENT_FORM = re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.[0-9_]*)?[eE][-+]?[0-9]+$")


class ConfigYamlLoader(yaml.SafeLoader):
    """A YAML loader for which 1e-3 is a number, a date is text, and a repeated key is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if key.tag != f"{TAG}str":
                continue
            if key.value in seen:
                raise yaml.constructor.ConstructorError(
                    problem=f"found duplicate key {key.value}", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _construct_path(loader: ConfigYamlLoader, node: Any) -> Path:
    """OmegaConf saves a path with a tag of its own."""
    return Path(*loader.construct_sequence(node))


ConfigYamlLoader.yaml_implicit_resolvers = {
    first_character: [(tag, pattern) for tag, pattern in resolvers if tag != f"{TAG}timestamp"]
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
ConfigYamlLoader.add_implicit_resolver(f"{TAG}float", EXPONENT_FORM, list("-+0123456789"))
for _name in ("Path", "PosixPath", "WindowsPath"):
    ConfigYamlLoader.add_constructor(f"{TAG}python/object/apply:pathlib.{_name}", _construct_path)
