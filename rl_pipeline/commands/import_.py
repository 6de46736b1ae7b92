"""`import FILE`: an ML-Agents trainer config as an experiment."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from rl_pipeline.commands.composer import Composer
from rl_pipeline.commands.overrides import spell
from rl_pipeline.commands.usage import verb_parser
from rl_pipeline.config.env_schema import EDITOR
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import parse_yaml, read_text
from rl_pipeline.config.shell import command_line
from rl_pipeline.interop.trainer_yaml import convert


def run(words: Sequence[str]) -> None:
    parser = verb_parser("import")
    parser.add_argument("file", type=Path, metavar="TRAINER.yaml")
    parser.add_argument("--out", type=Path, metavar="FILE.yaml", required=True)
    parser.add_argument("--behavior", metavar="NAME", help="which one, where there are several")
    parser.add_argument(
        "--drop-unsupported", action="store_true", help="leave out the features that we lack"
    )
    flags = parser.parse_args(words)
    source, out = flags.file.expanduser(), flags.out.expanduser()
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"--out {out}: an experiment's name ends in .yaml.")
    content = parse_yaml(read_text(source), source)
    if out.exists() and out.samefile(source):
        raise UserError(f"--out {out} is the file being imported. Choose another name.")

    try:
        result = convert(content, flags.behavior)
        if result.unsupported and not flags.drop_unsupported:
            lines = _listed("It uses features that rl_pipeline lacks:", result.unsupported)
            advice = command_line(["import", *words, "--drop-unsupported"])
            raise UserError("\n".join([*lines, "To import it without them:", f"  {advice}"]))
        account = [
            *_listed("Dropped, which changes what is learnt:", result.unsupported),
            *_listed("Converted inexactly:", result.inexact),
            *_listed("Left out:", result.left_out),
        ]
        header = ["@package _global_", f"Imported from {source.name}.", *account]
        text = "".join(f"# {line}\n" for line in "\n".join(header).splitlines())
        text += yaml.safe_dump(_as_text(result.experiment), sort_keys=False, allow_unicode=True)
        _check(text)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, "utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from error
    print(*account, f"Wrote {out}. Train with:", sep="\n")
    print(f"  {command_line([f'experiment={out}'])}")
    if result.experiment["env"]["executable"] == EDITOR:
        print("That trains in the Editor. For a build, add env.executable=PATH.")


def _listed(heading: str, notes: dict[str, str]) -> list[str]:
    return [heading, *(f"  {key}: {note}" for key, note in notes.items())] if notes else []


def _as_text(value: Any) -> Any:
    """ML-Agents has no interpolation, so a ${...} in its file must not become one in ours."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _check(experiment: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "imported.yaml")
        file.write_text(experiment, "utf-8")
        composer = Composer([f"experiment={spell(file)}"])
        composer.check(composer.overrides)
