"""Finding the bundled config files, and reading text however an editor saved it."""

import codecs
import io
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_pipeline.config.errors import UserError

PACKAGE_DIR = Path(__file__).resolve().parents[1]


def _bundled(name: str) -> Path:
    """A wheel carries the folder inside the package; a checkout has it beside the package."""
    in_wheel = PACKAGE_DIR / f"_{name}"
    return in_wheel if in_wheel.is_dir() else PACKAGE_DIR.parent / name


CONF_DIR = _bundled("conf")
EXPERIMENTS_DIR = _bundled("experiments")


def read_text(path: Path) -> str:
    """The file's text with no byte-order mark and with plain newlines."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:  # "ANSI", as Windows editors call it
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    """The mapping in a YAML file's text. OmegaConf's dialect reads 1e-3 as a number."""
    try:
        content = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise UserError(f"{path}: not a valid config: {str(error).splitlines()[0]}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines, not a list.")
    return {str(key): value for key, value in content.items()}
