"""Settings from another tool as an experiment file, beneath which Hydra composes the rest."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import as_text


def experiment_text(
    options: Mapping[str, str], values: Mapping[str, Any], comments: Sequence[str] = ()
) -> str:
    header = "\n".join(["@package _global_", *comments])
    printable = "".join(c if c.isprintable() or c == "\n" else "?" for c in header)
    chosen = [{f"override /{group}": option} for group, option in options.items()]
    content = as_text({"defaults": chosen, **values})
    try:
        body = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    except yaml.YAMLError as error:
        raise UserError(f"A setting cannot be {error.args[-1]!r}.") from None
    return "".join(f"# {line}\n" for line in printable.splitlines()) + body


@contextmanager
def temporary_experiment(name: str, text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{name}.yaml")
        file.write_text(text, "utf-8")
        yield file
