"""One training run from start to end, and the folder that it leaves."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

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
        """However it ends once training has begun, the folder is left with a summary."""
        config, folder = self.config, self._folder
        folder.require_unused()
        make_importable(self.code_folders)
        with terminal.notices(), ExitStack() as envs:
            trainer, env = envs.enter_context(self._experiment.open_trainer())
            folder.claim(config)  # only now, so that a mistake in the config leaves no run
            self._introduce(trainer)
            with (
                WandbMirror(config, self.path, self.options, self.sweep) as mirror,
                self._summarising(trainer, mirror) as summary,
            ):
                with envs:  # closed early: some can exist only once, and scoring needs its own
                    self._train(trainer, env, mirror)
                summary["weights_sha256"] = trainer.policy.weights_sha256()
                summary["eval"] = self._show_best_policy(trainer)
        return Run(self.path, summary)

    def _introduce(self, trainer: Trainer) -> None:
        policy = trainer.policy
        weights = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
        terminal.say(
            f"Training {self.config.exp_name} for {self.config.max_env_step:,} steps:"
            f" seed {self.config.seed}, {weights:,} weights, on {policy.device}.",
            "bold",
        )

    def _checkpoint(self, trainer: Trainer, env: Env) -> Checkpoint:
        code_folders = [*self.code_folders, Path.cwd()]
        weights, state = trainer.policy.state_dict(), trainer.state_dict()
        return Checkpoint(self.config.to_dict(), code_folders, env.spec, weights, state)

    def _train(self, trainer: Trainer, env: Env, mirror: WandbMirror) -> None:
        config, take_checkpoint = self.config, partial(self._checkpoint, trainer, env)
        with self._stop, terminal.ProgressDisplay(config.max_env_step) as display:
            trainer.run(
                Recorder(config, self._folder, take_checkpoint, mirror, display, self._stop)
            )
            if self._stop():  # it came too late for the loop to see, but a sweep must still end
                raise KeyboardInterrupt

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
        terminal.warn_of_unfinished_episodes(result, self.config.eval.max_episode_steps)
        if self.config.log.film:
            with _optional("The film could not be drawn"):
                self._experiment.film(policy, self._folder.film)
        return result

    def _export(self) -> Path | None:
        """A run in Unity ends with a file that goes back into the game."""
        if self.config.env.in_unity and (
            self._folder.best.exists() or self._folder.latest.exists()
        ):
            with _optional("The policy is saved, but could not be exported"):
                from rl_pipeline.interop.export import export, usual_format

                saved = open_policy(self.path, trust=True)
                kind = usual_format(saved)
                export(saved, kind, self.path / kind.file_name)
                return self.path / kind.file_name
        return None

    @contextmanager
    def _summarising(self, trainer: Trainer, mirror: WandbMirror) -> Iterator[dict[str, Any]]:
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
            exported = self._export()
            self._draw_curves()
            seconds = trainer.training_seconds
            summary |= {
                "weights_sha256": summary["weights_sha256"] or trainer.policy.weights_sha256(),
                "env_steps": trainer.env_steps,
                "wall_seconds": perf_counter() - self._started,
                "steps_per_second": trainer.env_steps / seconds if seconds else None,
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
