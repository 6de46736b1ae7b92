"""The names of the files that mlagents-learn keeps in results/RUN_ID."""

import re
from pathlib import Path

from rl_pipeline.config.env_schema import without_team

NOT_IN_FILE_NAMES = r'[<>:"/\\|?*\x00-\x1f]|[. ]$'  # on Windows, which forbids the most
LATEST_CHECKPOINT = "checkpoint.pt"
EVENTS = "events.out.tfevents.*"


class BehaviorFiles:
    """The files of one behaviour."""

    def __init__(self, run: Path, behavior: str) -> None:
        self.name = re.sub(NOT_IN_FILE_NAMES, "_", without_team(behavior))
        self.folder = run / self.name
        self.model = run / f"{self.name}.onnx"
        self.checkpoint = self.folder / LATEST_CHECKPOINT

    def numbered(self, env_steps: int, suffix: str) -> Path:
        return self.folder / f"{self.name}-{env_steps}{suffix}"

    def all_numbered(self, suffix: str) -> list[Path]:
        """Oldest first."""
        pattern = re.compile(rf"{re.escape(self.name)}-(\d+){re.escape(suffix)}")
        names = [pattern.fullmatch(path.name) for path in self.folder.glob(f"*{suffix}")]
        return [self.folder / name[0] for name in sorted(filter(None, names), key=_step_in)]

    def all_files(self) -> list[Path]:
        """Those that exist. A lone NAME.onnx is no sign of a behaviour: it may be the user's."""
        inside = [*self.all_numbered(".pt"), *self.all_numbered(".onnx"), *self.folder.glob(EVENTS)]
        inside += filter(Path.is_file, [self.checkpoint])
        return [*inside, *filter(Path.is_file, [self.model])] if inside else []


def _step_in(name: re.Match[str]) -> int:
    return int(name[1])


class ResultsFolder:
    """One run's folder, as mlagents-learn lays it out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.configuration = path / "configuration.yaml"
        self.run_logs = path / "run_logs"

    def behaviors(self) -> list[BehaviorFiles]:
        folders = sorted(filter(Path.is_dir, self.path.glob("*")))
        candidates = [BehaviorFiles(self.path, folder.name) for folder in folders]
        return [files for files in candidates if files.all_files()]
