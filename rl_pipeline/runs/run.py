"""One training run from start to end, and the folder that it leaves."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.trust import resume_command
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.runs import terminal
from rl_pipeline.runs.building import Experiment
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from rl_pipeline.runs.folder import FORMAT_VERSION, Origin, RunFolder
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.mirrors.tensorboard_mirror import tensorboard_mirror
from rl_pipeline.runs.mirrors.wandb_mirror import WandbMirror
from rl_pipeline.runs.mirrors.wandb_session import catching_logs, is_off
from rl_pipeline.runs.recorder import Listener, Recorder
from rl_pipeline.runs.saved import restore
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.users_files import keep_a_copy
from rl_pipeline.runs.versions import versions
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.runs.writing import write_whole
from rl_pipeline.training.assembly import global_randomness, restore_global_randomness
from rl_pipeline.training.loop import Trainer


class Pruned(Exception):
    """Raised by a listener, to end a run that is not worth finishing."""


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever its folder's path can."""

    path: Path
    summary: dict[str, Any]  # as in summary.json

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass
class Job:
    config: Config
    folder: RunFolder
    origin: Origin
    trust: bool = False
    is_new: bool = True  # otherwise the folder is this run's already
    resumed: Checkpoint | None = None
    listeners: Sequence[Listener] = ()
    stop: StopRequest = field(default_factory=StopRequest)

    def __post_init__(self) -> None:
        self._experiment = Experiment(self.config, self.trust, self.folder.player_logs, self.stop)
        self._early_logs: Sequence[Mapping[str, Any]] = ()  # the env's own, from before W&B starts
        self._started = perf_counter() - (self.resumed.run["wall_seconds"] if self.resumed else 0)

    def run(self) -> Run:
        """However it ends, short of a mistake in the config, the folder is left with a summary."""
        if self.is_new:
            self.folder.require_unused()
        make_importable(self.origin.code_folders)
        with terminal.notices(), ExitStack() as envs:
            try:
                with catching_logs(imports=not is_off(self.config.wandb)) as self._early_logs:
                    trainer, spec = envs.enter_context(self._experiment.open_trainer(self.resumed))
            except Exception as error:
                if isinstance(error, UserError) or self.resumed:
                    raise  # which leaves no run, or the run as it was
                with self._recording(trainer=None):
                    raise
            self.config = self._experiment.config
            if self.resumed:
                trainer.load_state_dict(self.resumed.trainer)
            self._introduce(trainer)
            with self.stop, self._recording(trainer) as (mirror, summary):
                with envs:  # closed early: some can exist only once, and scoring needs its own
                    self._train(trainer, spec, mirror)
                self.stop.act_at_once()
                summary["weights_sha256"] = trainer.policy.weights_sha256()
                summary["eval"] = self._show_best_policy(trainer)
        return Run(self.folder.path, summary)

    @contextmanager
    def _recording(self, trainer: Trainer | None) -> Iterator[tuple[WandbMirror, dict[str, Any]]]:
        with self.folder.locked():
            if self.is_new:
                self.folder.require_unused()  # again, now that nobody else can start one here
                for path in (self.folder.origin, self.folder.curves, self.folder.film):
                    keep_a_copy(path)
                self.origin.started_at = datetime.now(UTC).isoformat(timespec="microseconds")
            self.origin.versions = versions()
            self.origin.inputs = self._experiment.inputs
            self.folder.begin(self.config.to_dict(), self.origin)
            with (
                WandbMirror(self.config, self.folder.path, self.origin) as mirror,
                self._summarising(trainer, mirror) as summary,
            ):
                mirror.log_users(self._early_logs)
                yield mirror, summary

    def _introduce(self, trainer: Trainer) -> None:
        policy, facts = trainer.policy, self._experiment.facts
        weights = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
        terminal.say(
            f"Training {self.config.exp_name} for {self.config.max_env_step:,} steps:"
            f" seed {self.config.seed}, {weights:,} weights, on {policy.device}.",
            "bold",
        )
        terminal.say(f"Learning on the {facts['learner']} path ({facts['learner_reason']}).")
        for name, layout in policy.pictures.items():
            terminal.say(f"{name} is a picture of {layout}.")
        env = self.config.env
        if isinstance(env, UnitySettings) and (
            env.features or max(env.frame_stack, env.horizon_steps) > 1
        ):
            terminal.warn(
                "With env.features, frame_stack or horizon_steps, no ONNX model can be exported."
            )

    def _checkpoint(self, trainer: Trainer, spec: EnvSpec, records: dict[str, Any]) -> Checkpoint:
        run = {"records": records, "randomness": global_randomness(), "inputs": self.origin.inputs}
        spec = replace(spec, has_masks=spec.has_masks or trainer.source.has_masks)
        state = trainer.policy.state_dict(), trainer.state_dict()
        timed = run | {"wall_seconds": perf_counter() - self._started}
        return Checkpoint(self.config.to_dict(), self.origin.code_folders, spec, *state, timed)

    def _train(self, trainer: Trainer, spec: EnvSpec, mirror: WandbMirror) -> None:
        config, listeners = self.config, [mirror.log, *self.listeners]
        with ExitStack() as stack:
            if config.log.tensorboard:
                with optional("TensorBoard's file could not be opened"):
                    board = tensorboard_mirror(self.folder, trainer.env_steps)
                    listeners.insert(0, stack.enter_context(board))
            display = stack.enter_context(terminal.ProgressDisplay(config.max_env_step))
            take_checkpoint = partial(self._checkpoint, trainer, spec)
            recorder = Recorder(config, self.folder, take_checkpoint, listeners, display, self.stop)
            if self.resumed:
                restore_global_randomness(self.resumed.run["randomness"])
                recorder.carry_on(self.resumed.run["records"])
            else:
                self.folder.keep_metrics(0)
            trainer.run(recorder)

    def _show_best_policy(self, trainer: Trainer) -> dict[str, Any]:
        policy, env = trainer.policy.eval(), self.config.env
        load_weights(policy, load_checkpoint(self.folder.best).policy, str(self.folder.best))
        if env.is_offline or (env.in_editor and not self.config.demos):
            assert trainer.best_evaluation is not None
            result = trainer.best_evaluation.to_dict()
            basis = "the held-out pairs" if env.is_offline else "its latest training episodes"
        else:
            result, basis = self._experiment.score(policy).to_dict(), "fresh episodes"
        terminal.say(f"\nThe best policy, on {basis}:")
        terminal.show_evaluation(result)
        terminal.warn_of_gaps(result, self.config)
        if self.config.log.film:
            with optional("The film could not be drawn"):
                if gif := self._experiment.film(policy):
                    write_whole(self.folder.film, gif)
        return result

    def _export(self, env_steps: int) -> Path | None:
        """A run in Unity ends with a file that goes back into the game."""
        folder = self.folder
        if self.config.env.in_unity and (folder.best.exists() or folder.latest.exists()):
            with optional("The policy is saved, but could not be exported"):
                from rl_pipeline.runs.export import export, usual_format

                # Built from our own config: nobody has admitted the one in an older best.pt.
                path = find_checkpoint(folder.path)
                on_the_cpu = self.config.model_copy(update={"device": "cpu"})
                saved = restore(on_the_cpu, load_checkpoint(path), path)
                kind = usual_format(saved)
                export(saved, kind, folder.path / kind.file_name, is_remade=True)
                if saved.env_steps < env_steps:
                    terminal.say(
                        f"The model is the best policy evaluated, from step {saved.env_steps:,}."
                        f" For the latest, export {terminal.shown(folder.latest)}"
                    )
                return folder.path / kind.file_name
        return None

    @contextmanager
    def _summarising(
        self, trainer: Trainer | None, mirror: WandbMirror
    ) -> Iterator[dict[str, Any]]:
        summary: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "status": "finished",
            "weights_sha256": None,
            "eval": None,
            "options": self.origin.options,
            "versions": self.origin.versions,
            **self._experiment.facts,
        }
        try:
            yield summary
        except Pruned:
            summary["status"] = "pruned"
        except KeyboardInterrupt:
            summary["status"] = "interrupted"
            raise
        except BaseException as error:
            summary |= {"status": "failed", "error": f"{type(error).__name__}: {error}"}
            summary["diverged"] = isinstance(error, FloatingPointError)
            raise
        finally:
            steps, seconds = (trainer.env_steps, trainer.training_seconds) if trainer else (0, 0.0)
            if self.config.log.curves and summary["status"] != "pruned":
                self._draw_curves()
            exported = self._export(steps)
            if trainer and not summary["weights_sha256"]:
                summary["weights_sha256"] = trainer.policy.weights_sha256()
            summary |= {
                "env_steps": steps,
                "wall_seconds": perf_counter() - self._started,
                "steps_per_second": steps / seconds if seconds else None,
            }
            try:
                self.folder.write_summary(summary)
            finally:  # a full disk is when the way to resume is needed most
                mirror.log_result(summary, self.folder.film)
                self._sign_off(summary, exported)

    def _draw_curves(self) -> None:
        with optional("The curves could not be drawn"):
            from rl_pipeline.runs.curves import draw_curves  # matplotlib is slow to import

            if rows := self.folder.read_metrics():
                title = f"{self.config.exp_name}, seed {self.config.seed}"
                draw_curves(rows, title, self.folder.curves)

    def _sign_off(self, summary: Mapping[str, Any], exported: Path | None) -> None:
        terminal.say(
            f"\n{summary['status'].capitalize()} after {summary['env_steps']:,} steps and"
            f" {summary['wall_seconds']:.0f} s."
        )
        files = {"Curves": self.folder.curves, "Film": self.folder.film, "Model": exported}
        for label, path in ({"Run": self.folder.path} | files).items():
            if path is not None and path.exists():
                terminal.say(f"{label:<7}{terminal.shown(path)}")
        if summary["status"] in ("interrupted", "failed"):
            command = resume_command(terminal.shown(self.folder.path), [self.config])
            terminal.say(f"To carry on from its last checkpoint:\n  {command}")


def run(config: Config, folder: RunFolder, origin: Origin, trust: bool = False) -> Run:
    return Job(config, folder, origin, trust).run()
