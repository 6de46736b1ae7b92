"""checkpoints/replay.pt: the replay buffers, which are too large to be in every checkpoint."""

import io
import logging

import torch

from rl_pipeline.algos.base import HasReplayBuffer
from rl_pipeline.runs.checkpoint import DamagedCheckpointError, read_torch_file
from rl_pipeline.runs.folder import RunFolder, require_known_format
from rl_pipeline.runs.training import Training

REPLAY_FORMAT = 1

logger = logging.getLogger(__name__)


def replay_bytes(training: Training) -> bytes | None:
    """The file's content. None if no policy has a buffer to be saved."""
    buffers = {
        number: algorithm.replay.state_dict()
        for number, algorithm in _with_buffers(training).items()
        if algorithm.saves_replay
    }
    if not buffers:
        return None
    torch.save({"format_version": REPLAY_FORMAT, "buffers": buffers}, file := io.BytesIO())
    return file.getvalue()


def restore_replay(training: Training, folder: RunFolder) -> None:
    """A run can go on without its buffer, so a missing or damaged file is only reported."""
    algorithms = _with_buffers(training)
    saved = {}
    if algorithms and folder.replay.is_file():
        try:
            content = read_torch_file(folder.replay)
            require_known_format(content["format_version"], REPLAY_FORMAT, folder.replay)
            saved = content["buffers"]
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
