"""One training run, from a config and a folder to its summary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from rl_pipeline.backends.peers import ALONE
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import make_importable
from rl_pipeline.runs import terminal
from rl_pipeline.runs.artifacts import (
    Models,
    evaluate_best_policies,
    export_best_policies,
    show_models,
)
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.diagnosing import Diagnosis
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.inputs import checked_digests
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.mirrors.tensorboard_mirror import tensorboard_mirror
from rl_pipeline.runs.mirrors.wandb_mirror import WandbMirror
from rl_pipeline.runs.mirrors.wandb_session import is_off
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.runs.recorder import Recorder
from rl_pipeline.runs.rows import Listener
from rl_pipeline.runs.saving import Saver
from rl_pipeline.runs.summary import introduce, note_evaluations, note_final_weights, summarising
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.user_callbacks import UserCallback, build_callbacks
from rl_pipeline.runs.users_files import keep_a_copy
from rl_pipeline.runs.versions import versions
from rl_pipeline.utils.wandb_logs import catching_logs
from rl_pipeline.utils.worker import worker_thread

if TYPE_CHECKING:  # some builds of PyTorch have no torch.distributed
    from rl_pipeline.runs.distributed.group import Group


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever its folder's path can."""

    path: Path
    summary: dict[str, Any]  # as in summary.json

    def __fspath__(self) -> str:
        return str(self.path)


def run(
    config: Config,
    folder: RunFolder,
    origin: Origin | None = None,
    trust: bool = False,
    *,
    is_new: bool = True,  # otherwise the folder is this run's already
    resumed: Checkpoint | None = None,
    listeners: Sequence[Listener] = (),
    callbacks: Sequence[UserCallback] = (),
    stop: StopRequest | None = None,
    make_room: Callable[[], None] | None = None,  # moves another run out, once this one can start
    group: "Group | None" = None,  # the processes that this one leads
) -> Run:
    """Train. However that ends, short of a mistake in the config, the folder gets a summary."""
    origin = origin or Origin()
    stop = stop or StopRequest()
    peers = group if group is not None and group.size > 1 else ALONE
    started = perf_counter() - (resumed.wall_seconds if resumed else 0)
    if is_new and make_room is None:
        folder.require_unused()
    make_importable(origin.code_folders)

    def wants_to_stop() -> bool:
        peers.note_progress()  # since evaluations and long waits keep asking
        return stop()

    envs = EnvFactory(config, prepare_process(config), trust, folder.player_logs, wants_to_stop)
    early_logs: Sequence[Mapping[str, Any]] = ()  # the env's own, from before W&B starts
    models: Models = {}

    with terminal.notices(), ExitStack() as training_envs:
        try:
            with catching_logs(imports=not is_off(config.wandb)) as early_logs:
                user_callbacks = build_callbacks(config.callbacks, callbacks)
                origin.inputs = checked_digests(config, resumed)
                training = training_envs.enter_context(open_training(envs, resumed, peers))
        except Exception as error:
            if isinstance(error, UserError) or resumed or make_room:
                raise  # which leaves no run, or the run that was there as it was
            with (
                _open_folder(config, folder, origin, is_new, early_logs) as mirror,
                summarising(config, folder, origin, mirror, started, models, peers.size),
            ):
                raise

        config = training.config
        if make_room is not None:
            make_room()
        introduce(training)
        diagnosis = Diagnosis(training)
        with (
            stop,
            _open_folder(config, folder, origin, is_new, early_logs) as mirror,
            summarising(
                config, folder, origin, mirror, started, models, peers.size, diagnosis
            ) as summary,
        ):
            diagnosis.listeners += [
                lambda finding: terminal.warn_of_finding(*finding),
                lambda _: mirror.log_findings(diagnosis.findings),
            ]
            with training_envs:  # closed early: some can exist only once, and scoring needs its own
                saving = worker_thread("saving") if config.background else nullcontext()
                saver = Saver(folder, training_envs.enter_context(saving))
                recorder = Recorder(diagnosis, folder, saver, origin, started, stop, user_callbacks)
                recorder.rows.listeners += [mirror.log, *listeners]
                envs.on_pause = partial(_save_at_pause, training, folder, models)
                with (
                    _recording(training, folder, origin, recorder, resumed, models),
                    _leading(group, training, recorder, folder, trust, stop),
                ):
                    training.trainer.run()
                envs.on_pause = lambda: None
            diagnosis.review_all(is_final=True)
            stop.act_at_once()
            note_final_weights(summary, training)
            note_evaluations(summary, evaluate_best_policies(training, envs, folder))
    return Run(folder.path, summary)


@contextmanager
def _open_folder(
    config: Config,
    folder: RunFolder,
    origin: Origin,
    is_new: bool,
    early_logs: Sequence[Mapping[str, Any]],
) -> Iterator[WandbMirror]:
    """Lock the folder, write what the run is, and start its mirror in W&B."""
    with folder.locked():
        if is_new:
            folder.require_unused()  # again, now that nobody else can start one here
            for path in (folder.origin, folder.curves, folder.film):
                keep_a_copy(path)
            origin.started_at = datetime.now(UTC).isoformat(timespec="microseconds")
        origin.versions = versions()
        folder.begin(config.to_dict(), origin)
        with WandbMirror(config, folder.path, origin) as mirror:
            mirror.log_users(early_logs)
            yield mirror


@contextmanager
def _recording(
    training: Training,
    folder: RunFolder,
    origin: Origin,
    recorder: Recorder,
    resumed: Checkpoint | None,
    models: Models,
) -> Iterator[None]:
    trainer = training.trainer
    with ExitStack() as stack:
        if training.config.log.tensorboard:
            with terminal.optional("TensorBoard's file could not be opened"):
                board = tensorboard_mirror(folder, trainer.first.counters.env_steps)
                recorder.rows.listeners.insert(0, stack.enter_context(board))
        stack.enter_context(recorder.display)
        recorder.start(resumed)
        sources = [each.config.init_from for each in trainer.trainees.values()]
        if resumed is None and not all(Path(each).exists() for each in sources if each):
            recorder.save(is_latest=True)  # it was in the run that made room, so is now gone
        if training.config.log.mlagents:
            from rl_pipeline.runs.mirrors.mlagents.mirror import mlagents_mirror  # imports ONNX

            stack.enter_context(mlagents_mirror(training, folder, origin, recorder, models))
        yield
        recorder.saver.wait()


def _leading(
    group: "Group | None",
    training: Training,
    recorder: Recorder,
    folder: RunFolder,
    trust: bool,
    stop: StopRequest,
) -> AbstractContextManager[None]:
    if group is not None:
        group.meeting.remember_folder(str(folder.path))
    if group is None or group.size == 1:
        return nullcontext()
    from rl_pipeline.runs.distributed.roles import leading

    return leading(group, training, recorder.checkpoint(), trust, stop)


def _save_at_pause(training: Training, folder: RunFolder, models: Models) -> None:
    """Whoever presses Stop in the Editor may want the model at once."""
    training.trainer.pause()
    export_best_policies(training.config, folder, models)
    show_models(models)
