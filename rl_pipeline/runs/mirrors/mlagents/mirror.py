"""Joining the parts of `log.mlagents` to a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from textwrap import indent

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.interop.mlagents.configuration import configuration_text
from rl_pipeline.interop.mlagents.results import BehaviorFiles, ResultsFolder
from rl_pipeline.runs.artifacts import Models
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.mirrors.mlagents.models import LatestModels
from rl_pipeline.runs.mirrors.mlagents.summaries import Summaries
from rl_pipeline.runs.mirrors.tensorboard_mirror import open_writer
from rl_pipeline.runs.recorder import Recorder
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.users_files import write_users_file


@contextmanager
def mlagents_mirror(
    training: Training, folder: RunFolder, origin: Origin, recorder: Recorder, models: Models
) -> Iterator[None]:
    """Adds its callbacks to the trainer. The models that it exports are entered in `models`."""
    config = training.config
    trainer = training.trainer
    assert isinstance(config.env, UnitySettings)
    assert training.collector is not None
    files = BehaviorFiles(folder.path, str(config.env.behavior))
    first_step = trainer.counters.env_steps

    with ExitStack() as stack:
        board = None
        with optional("TensorBoard's file could not be opened"):
            board = stack.enter_context(open_writer(files.folder, first_step))
        with optional("configuration.yaml could not be written"):
            text = configuration_text(config, origin.trainer_file)
            write_users_file(ResultsFolder(folder.path).configuration, text, is_remade=True)
            if board is not None:
                board.add_text("Hyperparameters", indent(text, "    "), first_step)  # as code

        summaries = Summaries(training, board, is_training=True)
        training.collector.step_listeners.append(
            lambda step, steps: summaries.note_step(step, trainer.counters.env_steps + steps)
        )
        trainer.callbacks += [summaries, LatestModels(config, files, recorder.checkpoint, models)]
        yield
