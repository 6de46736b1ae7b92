"""One training run from start to end, and the folder that it leaves."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import make_importable
from rl_pipeline.envs.contract import Env
from rl_pipeline.experiment import Experiment
from rl_pipeline.runs import terminal
from rl_pipeline.runs.checkpoint import Checkpoint, load_checkpoint
from rl_pipeline.runs.folder import FORMAT_VERSION, RunFolder
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.recorder import Recorder
from rl_pipeline.runs.versions import versions
from rl_pipeline.runs.wandb_mirror import WandbMirror
from rl_pipeline.saved import open_policy
from rl_pipeline.training.loop import Trainer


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
    path: Path
    options: Mapping[str, str]  # the option chosen in each group
    code_folders: Sequence[Path] = ()
    trust: bool = False
    sweep: str | None = None

    def __post_init__(self) -> None:
        self._folder = RunFolder(self.path)
        self._stop = StopRequest()
        self._experiment = Experiment(self.config, self.trust, self._folder.player_logs, self._stop)
        self._started = perf_counter()

    def run(self) -> Run:
        """However it ends, short of a mistake in the config, the folder is left with a summary."""
        self._folder.require_unused()
        make_importable(self.code_folders)
        with terminal.notices(), ExitStack() as envs:
            try:
                trainer, env = envs.enter_context(self._experiment.open_trainer())
            except UserError:
                raise  # a mistake in the config leaves no run
            except Exception:
                with self._recording(trainer=None):
                    raise
            self.config = self._experiment.config
            self._introduce(trainer)
            with self._stop, self._recording(trainer) as (mirror, summary):
                with envs:  # closed early: some can exist only once, and scoring needs its own
                    self._train(trainer, env, mirror)
                self._stop.act_at_once()
                summary["weights_sha256"] = trainer.policy.weights_sha256()
                summary["eval"] = self._show_best_policy(trainer)
        return Run(self.path, summary)

    @contextmanager
    def _recording(self, trainer: Trainer | None) -> Iterator[tuple[WandbMirror, dict[str, Any]]]:
        self._folder.claim(self.config)
        with (
            WandbMirror(self.config, self.path, self.options, self.sweep) as mirror,
            self._summarising(trainer, mirror) as summary,
        ):
            yield mirror, summary

    def _introduce(self, trainer: Trainer) -> None:
        policy = trainer.policy
        weights = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
        terminal.say(
            f"Training {self.config.exp_name} for {self.config.max_env_step:,} steps:"
            f" seed {self.config.seed}, {weights:,} weights, on {policy.device}.",
            "bold",
        )
        env = self.config.env
        if isinstance(env, UnitySettings) and (env.features or env.frame_stack > 1):
            terminal.warn("With env.features or env.frame_stack, no ONNX model can be exported.")

    def _checkpoint(self, trainer: Trainer, env: Env) -> Checkpoint:
        code_folders = [*self.code_folders, Path.cwd()]
        weights, state = trainer.policy.state_dict(), trainer.state_dict()
        return Checkpoint(self.config.to_dict(), code_folders, env.spec, weights, state)

    def _train(self, trainer: Trainer, env: Env, mirror: WandbMirror) -> None:
        config, take_checkpoint = self.config, partial(self._checkpoint, trainer, env)
        with terminal.ProgressDisplay(config.max_env_step) as display:
            trainer.run(
                Recorder(config, self._folder, take_checkpoint, mirror, display, self._stop)
            )

    def _show_best_policy(self, trainer: Trainer) -> dict[str, Any]:
        policy = trainer.policy.eval()
        policy.load_state_dict(load_checkpoint(self._folder.best).policy)
        if self.config.env.in_editor:
            assert trainer.best_evaluation is not None
            result = trainer.best_evaluation.to_dict()
            terminal.say("\nThe best policy, on its latest training episodes:")
        else:
            result = self._experiment.score(policy).to_dict()
            terminal.say("\nThe best policy, on fresh episodes:")
        terminal.show_evaluation(result)
        terminal.warn_of_gaps(result, self.config)
        if self.config.log.film:
            with _optional("The film could not be drawn"):
                self._experiment.film(policy, self._folder.film)
        return result

    def _export(self, env_steps: int) -> Path | None:
        """A run in Unity ends with a file that goes back into the game."""
        if self.config.env.in_unity and (
            self._folder.best.exists() or self._folder.latest.exists()
        ):
            with _optional("The policy is saved, but could not be exported"):
                from rl_pipeline.interop.export import export, usual_format

                saved = open_policy(self.path, trust=True)
                kind = usual_format(saved)
                export(saved, kind, self.path / kind.file_name)
                if saved.env_steps < env_steps:
                    terminal.say(
                        f"The model is the best policy evaluated, from step {saved.env_steps:,}."
                        f" For the latest, export {terminal.shown(self._folder.latest)}"
                    )
                return self.path / kind.file_name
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
            "options": dict(self.options),
            "versions": versions(),
        }
        try:
            yield summary
        except KeyboardInterrupt:
            summary["status"] = "interrupted"
            raise
        except BaseException as error:
            summary |= {"status": "failed", "error": f"{type(error).__name__}: {error}"}
            raise
        finally:
            self._draw_curves()
            steps, seconds = (trainer.env_steps, trainer.training_seconds) if trainer else (0, 0.0)
            exported = self._export(steps)
            if trainer and not summary["weights_sha256"]:
                summary["weights_sha256"] = trainer.policy.weights_sha256()
            summary |= {
                "env_steps": steps,
                "wall_seconds": perf_counter() - self._started,
                "steps_per_second": steps / seconds if seconds else None,
            }
            self._folder.write_summary(summary)
            mirror.log_result(summary, self._folder.film)
            self._sign_off(summary, exported)

    def _draw_curves(self) -> None:
        with _optional("The curves could not be drawn"):
            from rl_pipeline.runs.curves import draw_curves  # matplotlib is slow to import

            if rows := self._folder.read_metrics():
                title = f"{self.config.exp_name}, seed {self.config.seed}"
                draw_curves(rows, title, self._folder.curves)

    def _sign_off(self, summary: Mapping[str, Any], exported: Path | None) -> None:
        terminal.say(
            f"\n{summary['status'].capitalize()} after {summary['env_steps']:,} steps and"
            f" {summary['wall_seconds']:.0f} s."
        )
        files = {"Curves": self._folder.curves, "Film": self._folder.film, "Model": exported}
        for label, path in ({"Run": self.path} | files).items():
            if path is not None and path.exists():
                terminal.say(f"{label:<7}{terminal.shown(path)}")


@contextmanager
def _optional(failure: str) -> Iterator[None]:
    """A trained policy is worth more than anything that can be made from it later."""
    try:
        yield
    except Exception as error:
        terminal.warn(f"{failure}: {error if isinstance(error, UserError) else repr(error)}")
