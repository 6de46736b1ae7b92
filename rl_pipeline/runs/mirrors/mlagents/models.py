"""NAME.onnx, and the numbered models and checkpoints in NAME/."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from time import perf_counter

from rl_pipeline.config.schema import Config
from rl_pipeline.interop.mlagents.results import BehaviorFiles
from rl_pipeline.interop.onnx.export import to_onnx
from rl_pipeline.interop.onnx.graph import PRODUCER
from rl_pipeline.runs.artifacts import Models, on_the_cpu
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.recorder import CHECKPOINTS_A_RUN
from rl_pipeline.runs.saving import Saver
from rl_pipeline.runs.terminal import optional, say, shown
from rl_pipeline.runs.users_files import write_users_file
from rl_pipeline.runs.writing import naming_failures, write_whole
from rl_pipeline.training.callbacks import Callback, Iteration
from rl_pipeline.training.trained import SavedRun
from rl_pipeline.training.trainee import is_due

REFRESH_SECONDS = 30.0  # an export takes some tenths of a second
HEADER_BYTES = 32


class LatestModels(Callback):
    """Keeps NAME.onnx at the latest policy, and numbers a copy at each checkpoint interval."""

    def __init__(
        self,
        config: Config,
        files: BehaviorFiles,
        take_checkpoint: Callable[[], tuple[Checkpoint, str]],  # with this policy's name in it
        saver: Saver,
        models: Models,
    ) -> None:
        self._config = config
        self._files = files
        self._take_checkpoint = take_checkpoint
        self._saver = saver
        self._models = models
        self._next_refresh = -math.inf  # by perf_counter

    def on_iteration_end(self, iteration: Iteration) -> None:
        every = self._config.checkpoint.every_env_steps
        total = self._config.max_env_step
        is_numbered = iteration.is_last or is_due(iteration.steps, every, CHECKPOINTS_A_RUN, total)
        if is_numbered or perf_counter() >= self._next_refresh:
            self._export(is_numbered)

    def on_pause(self, is_best: bool) -> None:
        self._export(is_numbered=True)
        self._saver.wait()

    def _export(self, is_numbered: bool) -> None:
        self._next_refresh = perf_counter() + REFRESH_SECONDS
        saved = None
        with self._exporting():
            whole, name = self._take_checkpoint()
            checkpoint = whole.only(name)
            # In this thread, since building a network uses the global random generator.
            saved = on_the_cpu(self._config, checkpoint, self._files.model)
        if saved is not None:
            self._saver.run(partial(self._write, checkpoint, saved, is_numbered))

    def _exporting(self) -> AbstractContextManager[None]:
        return optional(f"{shown(self._files.model)} could not be exported")

    def _write(self, checkpoint: Checkpoint, saved: SavedRun, is_numbered: bool) -> None:
        path = self._files.model
        with self._exporting():
            model = to_onnx(saved)
            if is_numbered and self._config.checkpoint.keep != 0:
                with optional("A numbered model could not be written or deleted"):
                    self._write_numbered(checkpoint, model)
            write_users_file(path, model, is_remade=True)
            self._models[path] = f"the latest policy, from step {checkpoint.env_steps:,}"

    def _write_numbered(self, checkpoint: Checkpoint, model: bytes) -> None:
        """Those that mlagents-learn wrote, before we carried its run on, are left alone."""
        files = self._files
        path = files.numbered(checkpoint.env_steps, ".onnx")
        weights = path.with_suffix(".pt")
        if (path.exists() or weights.exists()) and not _is_ours(path):
            return
        with naming_failures(files.folder):
            files.folder.mkdir(exist_ok=True)
        write_whole(path, model)
        checkpoint.save(weights)
        say(f"[INFO] Exported {shown(path)}")

        keep = self._config.checkpoint.keep
        if keep is None:
            return
        ours = [each for each in files.all_numbered(".onnx") if _is_ours(each)]
        for old in ours[:-keep]:
            with naming_failures(old):
                old.with_suffix(".pt").unlink(missing_ok=True)
                old.unlink()


def _is_ours(model: Path) -> bool:
    """A model names its producer in its first bytes. The file may be no model at all."""
    if not model.is_file():
        return False
    with model.open("rb") as file:
        return PRODUCER.encode() in file.read(HEADER_BYTES)
