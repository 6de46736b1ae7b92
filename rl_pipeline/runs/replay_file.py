"""checkpoints/replay.pt: the replay buffers, which are too large to be in every checkpoint."""

import io
import logging
from functools import partial
from pathlib import Path

import torch

from rl_pipeline.algos.base import HasReplayBuffer
from rl_pipeline.runs.checkpoint import DamagedCheckpointError, read_torch_file
from rl_pipeline.runs.folder import RunFolder, require_known_format
from rl_pipeline.runs.saving import Saver
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.writing import write_whole

REPLAY_FORMAT = 1

logger = logging.getLogger(__name__)


def save_replay(training: Training, folder: RunFolder, saver: Saver) -> None:
    """After each checkpoint, since a run resumes from whichever is the newest."""
    saving = {n: each for n, each in _with_buffers(training).items() if each.saves_replay}
    if not saving:
        return
    saver.wait(leaving=1)  # for all but that checkpoint, so that only one copy is ever held
    buffers = {number: algorithm.replay.state_dict() for number, algorithm in saving.items()}
    content = {"format_version": REPLAY_FORMAT, "steps": _steps(training), "buffers": buffers}
    torch.save(content, file := io.BytesIO())
    saver.run(partial(_write, folder.replay, file.getvalue()))


def _write(path: Path, content: bytes) -> None:
    with optional("The replay buffer is not saved"):
        write_whole(path, content)


def _steps(training: Training) -> int:
    return sum(trainee.counters.env_steps for trainee in training.trainer.trainees.values())


def restore_replay(training: Training, folder: RunFolder) -> None:
    """A run can go on without its buffer, so a missing or damaged file is only reported."""
    algorithms = _with_buffers(training)
    saved = {}
    if algorithms and folder.replay.is_file():
        try:
            content = read_torch_file(folder.replay)
            require_known_format(content["format_version"], REPLAY_FORMAT, folder.replay)
            saved = content["buffers"]
            if content["steps"] != _steps(training):
                logger.warning(f"The saved replay buffer is from step {content['steps']:,}.")
        except DamagedCheckpointError as error:
            logger.warning(str(error))
    for number, algorithm in algorithms.items():
        if number in saved:
            algorithm.replay.load_state_dict(saved[number])
        else:
            logger.warning(
                "There is no saved replay buffer, so a new one is filled and the score may dip."
                + " To keep it, set algo.collect.save_replay_buffer." * (not algorithm.saves_replay)
            )


def _with_buffers(training: Training) -> dict[int, HasReplayBuffer]:
    """By the policy's place in the run, since an only policy is renamed when another appears."""
    algorithms = (trainee.algorithm for trainee in training.trainer.trainees.values())
    return {n: each for n, each in enumerate(algorithms) if isinstance(each, HasReplayBuffer)}
