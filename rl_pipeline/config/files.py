"""Finding the bundled config files, and reading text however an editor saved it."""

import copy
import json
import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import (
    MEGABYTE,
    NESTING,
    TEXT_FILE_BYTES,
    require_memory,
    require_modest,
)
from rl_pipeline.config.yaml_dialect import ConfigYamlLoader

PACKAGE_DIR = Path(__file__).resolve().parents[1]
# For text that is not Unicode: "ANSI", as Windows editors call it, and then a code page that takes
# every byte, so that a comment in some other encoding does not keep a file from opening.
CODE_PAGES = ["cp1252", "cp437"]

# It warns of undecodable characters in a file that is merely empty.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def _bundled(name: str) -> Path:
    """A wheel carries the folder inside the package; a checkout has it beside the package."""
    in_wheel = PACKAGE_DIR / f"_{name}"
    return in_wheel if in_wheel.is_dir() else PACKAGE_DIR.parent / name


CONF_DIR = _bundled("conf")
EXPERIMENTS_DIR = _bundled("experiments")


def read_bytes(path: Path, most: int | None = None) -> bytes:
    """With no `most`, the limit is what the machine's memory allows."""
    try:
        if most is None:
            require_memory(path.stat().st_size, str(path), "Use a smaller file.")
        with path.open("rb") as file:
            data = file.read(-1 if most is None else most + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if most is not None and len(data) > most:
        raise UserError(f"{path} is over the limit of {most / MEGABYTE:g} MB for a file of text.")
    return data


def read_text(path: Path) -> str:
    """The file's text with no byte-order mark and with plain newlines."""
    from bs4.dammit import UnicodeDammit  # slow to import, and not every command reads text

    data = read_bytes(path, TEXT_FILE_BYTES)
    # The first that fits is taken: statistical detectors misread short files and tracks.
    # JSON's rule for telling UTF-8 from UTF-16 with no mark is YAML's too.
    encodings = [json.detect_encoding(data), *CODE_PAGES]
    text = UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    """The mapping in a YAML file's text, in OmegaConf's dialect, which reads 1e-3 as a number."""
    return copy.deepcopy(_parse_once(text, path))


@lru_cache(maxsize=256)  # one job is composed several times over
def _parse_once(text: str, path: Path) -> dict[str, Any]:
    content = parse_plain_yaml(text, path, ConfigYamlLoader)
    try:
        OmegaConf.create(content)
    except OmegaConfBaseException as error:
        raise UserError(f"{path}: not a valid config: {str(error).splitlines()[0]}") from error
    return content


def parse_plain_yaml(text: str, path: Path, loader: Any = yaml.SafeLoader) -> dict[str, Any]:
    """A ${...} in it is only text."""
    try:
        content = yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: not valid YAML: {error.problem}.") from error
    except yaml.reader.ReaderError as error:
        line = f", line {text.count(chr(10), 0, error.position) + 1}"
        raise UserError(f"{path}{line}: not valid YAML: {error.reason}.") from error
    except RecursionError:
        raise UserError(f"{path} is nested deeper than the limit of {NESTING} levels.") from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:  # from a tag, as !!int x
        raise UserError(f"{path}: not valid YAML: {error}.") from error
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold `key: value` lines, not a {type(content).__name__}.")
    require_modest(content, str(path))
    return {str(key): value for key, value in (content or {}).items()}
