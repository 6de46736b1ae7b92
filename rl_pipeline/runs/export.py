"""Writing a saved policy in a format that a game can run."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.interop.mlplay.export import to_mlplay
from rl_pipeline.interop.onnx.export import to_onnx
from rl_pipeline.runs.users_files import write_users_file
from rl_pipeline.training.trained import SavedRun


class Format(NamedTuple):
    """A kind of file that a policy can be exported to."""

    file_name: str
    convert: Callable[[SavedRun], bytes]  # which also checks that its actions are the policy's

    def file_for(self, name: str | None) -> str:
        """`name` is for one of several policies."""
        path = Path(self.file_name)
        return self.file_name if name is None else f"{path.stem}_{name}{path.suffix}"


FORMATS = {"onnx": Format("policy.onnx", to_onnx), "mlplay": Format("ml_play.py", to_mlplay)}


def usual_format(saved: SavedRun) -> Format:
    return FORMATS["mlplay" if isinstance(saved.config.env, RaceSettings) else "onnx"]


def export(saved: SavedRun, kind: Format, path: Path, is_remade: bool) -> None:
    write_users_file(path, kind.convert(saved), is_remade)
