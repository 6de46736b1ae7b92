"""Joining the parts of `log.mlagents` to a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from textwrap import indent

from rl_pipeline.interop.mlagents.configuration import configuration_text
from rl_pipeline.interop.mlagents.results import BehaviorFiles, ResultsFolder
from rl_pipeline.runs.artifacts import Models
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.mirrors.mlagents.models import LatestModels
from rl_pipeline.runs.mirrors.mlagents.summaries import Summaries, behavior_name
from rl_pipeline.runs.mirrors.tensorboard_mirror import open_writer
from rl_pipeline.runs.recorder import Recorder
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.users_files import write_users_file
from rl_pipeline.training.collector import RoleCollector
from rl_pipeline.training.trainee import Trainee


@contextmanager
def mlagents_mirror(
    training: Training, folder: RunFolder, origin: Origin, recorder: Recorder, models: Models
) -> Iterator[None]:
    """Adds its callbacks to each trainee. The models that it exports are entered in `models`."""

    def mirror(trainee: Trainee) -> None:
        files = BehaviorFiles(folder.path, behavior_name(training, trainee))
        first_step = trainee.counters.env_steps
        board = None
        with optional("TensorBoard's file could not be opened"):
            board = stack.enter_context(open_writer(files.folder, first_step))
        with optional("configuration.yaml could not be written"):
            trained = [each.config for each in training.trainer.trainees.values()]
            text = configuration_text(training.config, trained, origin.trainer_file)
            write_users_file(ResultsFolder(folder.path).configuration, text, is_remade=True)
            if board is not None:
                board.add_text("Hyperparameters", indent(text, "    "), first_step)  # as code

        def take_checkpoint() -> tuple[Checkpoint, str]:
            return recorder.checkpoint().copy(), training.name_of(trainee)

        summaries = Summaries(training, trainee, board, is_training=True)
        assert isinstance(trainee.feed, RoleCollector)
        trainee.feed.step_listeners.append(summaries.note_training_step)
        trainee.callbacks += [
            summaries,
            LatestModels(trainee.config, files, take_checkpoint, recorder.saver, models),
        ]

    with ExitStack() as stack:
        training.trainer.for_each_trainee(mirror)
        yield
