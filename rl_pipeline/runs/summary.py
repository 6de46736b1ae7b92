"""What a run says of itself when it starts, and its summary when it ends."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.schema import Config
from rl_pipeline.config.trust import resume_command
from rl_pipeline.runs import terminal
from rl_pipeline.runs.artifacts import Models, draw_run_curves, export_best_policy, show_models
from rl_pipeline.runs.folder import SUMMARY_FORMAT, Origin, RunFolder
from rl_pipeline.runs.mirrors.wandb_mirror import WandbMirror
from rl_pipeline.runs.training import Training


class Pruned(Exception):
    """Raised by a listener, to end a run that is not worth finishing."""


def introduce(training: Training) -> None:
    config = training.config
    policy = training.trainer.policy
    weights = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
    terminal.say(
        f"Training {config.exp_name} for {config.max_env_step:,} steps:"
        f" seed {config.seed}, {weights:,} weights, on {policy.device}.",
        "bold",
    )
    facts = training.facts
    terminal.say(f"Learning on the {facts['learner']} path ({facts['learner_reason']}).")
    for name, layout in policy.pictures.items():
        terminal.say(f"{name} is a picture of {layout}.")
    env = config.env
    needs_python = env.features or env.frame_stack > 1 or env.horizon_steps > 1
    if isinstance(env, UnitySettings) and needs_python:
        terminal.warn(
            "With env.features, frame_stack or horizon_steps, no ONNX model can be exported."
        )


@contextmanager
def summarising(
    config: Config,
    folder: RunFolder,
    origin: Origin,
    mirror: WandbMirror,
    started: float,  # by perf_counter
    training: Training | None,  # None if it could not be built
    models: Models,
) -> Iterator[dict[str, Any]]:
    """Gives a summary to add results to. However the block ends, that is completed and written."""
    summary: dict[str, Any] = {
        "format_version": SUMMARY_FORMAT,
        "status": "finished",
        "weights_sha256": None,
        "eval": None,
        "options": origin.options,
        "versions": origin.versions,
        **(training.facts if training else {}),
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
        steps = training.trainer.counters.env_steps if training else 0
        seconds = training.trainer.counters.training_seconds if training else 0
        if config.log.curves and summary["status"] != "pruned":
            draw_run_curves(config, folder)
        export_best_policy(config, folder, models)
        if training and not summary["weights_sha256"]:
            summary["weights_sha256"] = training.trainer.policy.weights_sha256()
        summary["env_steps"] = steps
        summary["wall_seconds"] = perf_counter() - started
        own_steps = steps - training.initial_env_steps if training else 0
        summary["steps_per_second"] = own_steps / seconds if seconds else None
        try:
            folder.write_summary(summary)
        finally:  # a full disk is when the way to resume is needed most
            mirror.log_result(summary, folder.film)
            _sign_off(config, folder, origin, summary, models)


def _sign_off(
    config: Config, folder: RunFolder, origin: Origin, summary: Mapping[str, Any], models: Models
) -> None:
    terminal.say(
        f"\n{summary['status'].capitalize()} after {summary['env_steps']:,} steps and"
        f" {summary['wall_seconds']:.0f} s."
    )
    files = {"Run": folder.path, "Curves": folder.curves, "Film": folder.film}
    for label, path in files.items():
        if path.exists():
            terminal.say(f"{label:<7}{terminal.shown(path)}")
    show_models(models)
    if summary["status"] not in ("interrupted", "failed"):
        return
    if origin.trainer_file:
        terminal.say("To carry on from its last checkpoint, add --resume to the `learn` command.")
    else:
        command = resume_command(terminal.shown(folder.path), [config])
        terminal.say(f"To carry on from its last checkpoint:\n  {command}")
