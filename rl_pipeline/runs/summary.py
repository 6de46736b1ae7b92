"""What a run says of itself when it starts, and its summary when it ends."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from rl_pipeline.algos.base import HasReplayBuffer
from rl_pipeline.algos.ppo import PPO
from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.schedules import largest_count
from rl_pipeline.config.schema import Config
from rl_pipeline.config.trust import resume_command
from rl_pipeline.diagnosis.findings import counted
from rl_pipeline.runs import terminal
from rl_pipeline.runs.artifacts import (
    Models,
    draw_run_curves,
    export_best_policies,
    show_models,
    write_report,
)
from rl_pipeline.runs.diagnosing import Diagnosis
from rl_pipeline.runs.folder import SUMMARY_FORMAT, Origin, RunFolder
from rl_pipeline.runs.mirrors.wandb_mirror import WandbMirror
from rl_pipeline.runs.training import Training
from rl_pipeline.training.trainee import Trainee


class Pruned(Exception):
    """Raised by a listener, to end a run that is not worth finishing."""


def introduce(training: Training) -> None:
    config = training.config

    def introduce_one(trainee: Trainee) -> None:
        policy = trainee.policy
        name = trainee.name if training.has_several else config.exp_name
        weights = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
        terminal.say(
            f"Training {name} for {trainee.config.max_env_step:,} steps:"
            f" seed {config.seed}, {weights:,} weights, on {policy.device}.",
            "bold",
        )
        if (processes := training.trainer.peers.size) > 1:
            terminal.say(f"{processes} processes share the work, each with envs of its own.")
        facts = trainee.facts
        terminal.say(f"Learning on the {facts['learner']} path ({facts['learner_reason']}).")
        for line in (*policy.architecture.describe(), *_limits_of(trainee)):
            terminal.say(line)

    training.trainer.for_each_trainee(introduce_one)
    if absent := [
        each for each in config.listed_behaviors if each not in training.trainer.trainees
    ]:
        terminal.say(
            f"Not in the game so far, and trained only if they appear: {', '.join(absent)}."
        )
    env = config.env
    needs_python = env.features or env.frame_stack > 1 or env.horizon_steps > 1
    if isinstance(env, UnitySettings) and needs_python:
        terminal.warn(
            "With env.features, frame_stack or horizon_steps, no ONNX model can be exported."
        )


def _limits_of(trainee: Trainee) -> Iterator[str]:
    algorithm = trainee.algorithm
    if isinstance(algorithm, HasReplayBuffer):
        replay = algorithm.replay
        yield f"The replay buffer holds {replay.capacity:,} steps, in {replay.megabytes:,.0f} MB."
    if isinstance(algorithm, PPO):
        wanted = (largest_count(algorithm.learn.epoch_per_collect), algorithm.learn.reused_rollouts)
        if (algorithm.most_epochs, algorithm.reused_rollouts) != wanted:
            yield (
                f"The network is large, so an update makes at most {algorithm.most_epochs} epochs,"
                f" and reuses {algorithm.reused_rollouts} earlier rollouts. To lift that limit, set"
                " algo.learn.max_megaflops=null"
            )


def note_final_weights(summary: dict[str, Any], training: Training) -> None:
    """Before the best weights are put in their place."""
    entries = {
        trainee.name: {
            "behavior": trainee.role,
            "eval": None,
            "env_steps": trainee.counters.env_steps,
            "weights_sha256": trainee.policy.weights_sha256(),
            **trainee.facts,
        }
        for trainee in training.trainer.trainees.values()
    }
    summary["weights_sha256"] = next(iter(entries.values()))["weights_sha256"]
    if training.trainer.first.best.is_competitive:
        summary["competitive"] = True
    if training.config.policies:
        summary["policies"] = entries


def note_evaluations(summary: dict[str, Any], evaluations: Mapping[str, Any]) -> None:
    summary["eval"] = next(iter(evaluations.values()))
    for name, entry in summary.get("policies", {}).items():
        entry["eval"] = evaluations[name]


@contextmanager
def summarising(
    config: Config,
    folder: RunFolder,
    origin: Origin,
    mirror: WandbMirror,
    started: float,  # by perf_counter
    models: Models,
    processes: int,
    diagnosis: Diagnosis | None = None,  # None if the training could not be built
) -> Iterator[dict[str, Any]]:
    """Gives a summary to add results to. However the block ends, that is completed and written."""
    training = diagnosis.training if diagnosis else None
    summary: dict[str, Any] = {
        "format_version": SUMMARY_FORMAT,
        "status": "finished",
        "weights_sha256": None,
        "eval": None,
        "findings": None,
        "options": origin.options,
        "versions": origin.versions,
        **(training.trainer.first.facts if training else {}),
        "processes": processes,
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
        config = training.config if training else config
        first = training.trainer.first if training else None
        steps = first.counters.env_steps if first else 0
        seconds = first.counters.training_seconds if first else 0
        if config.log.curves and summary["status"] != "pruned":
            draw_run_curves(config, folder)
        export_best_policies(config, folder, models)
        if training and not summary["weights_sha256"]:
            note_final_weights(summary, training)
        summary["env_steps"] = steps
        summary["wall_seconds"] = perf_counter() - started
        own_steps = steps - first.initial_env_steps if first else 0
        summary["steps_per_second"] = own_steps / seconds if seconds else None
        if diagnosis and diagnosis.monitors:
            _note_findings(config, folder, diagnosis, summary)
            mirror.log_findings(diagnosis.findings)  # since one may have been withdrawn
        try:
            folder.write_summary(summary)
        finally:  # a full disk is when the way to resume is needed most
            mirror.log_result(config, summary)
            if config.wandb.artifact:
                mirror.log_policy(folder)
            _sign_off(config, folder, origin, summary, models)


def _note_findings(
    config: Config, folder: RunFolder, diagnosis: Diagnosis, summary: dict[str, Any]
) -> None:
    diagnosis.review_all(is_final=False)  # of a run that ended early, between two reviews
    summary["findings"] = [finding._asdict() for finding in diagnosis.findings]
    if config.log.report and summary["status"] != "pruned":
        write_report(config, folder, diagnosis, summary)


def _sign_off(
    config: Config, folder: RunFolder, origin: Origin, summary: Mapping[str, Any], models: Models
) -> None:
    steps = f"{summary['env_steps']:,} steps"
    if len(policies := summary.get("policies", {})) > 1:
        steps = ", ".join(f"{own['env_steps']:,} steps of {name}" for name, own in policies.items())
    status = summary["status"].capitalize()
    terminal.say(f"\n{status} after {steps} and {summary['wall_seconds']:.0f} s.")
    files = {"Run": folder.path, "Curves": folder.curves, "Film": folder.film}
    for label, path in files.items():
        if path.exists():
            terminal.say(f"{label:<7}{terminal.shown(path)}")
    if folder.report.exists():
        findings = counted(len(summary["findings"] or ()), "finding")
        terminal.say(f"Report {terminal.shown(folder.report)} ({findings})")
    show_models(models)
    if summary["status"] not in ("interrupted", "failed"):
        return
    if origin.trainer_file:
        terminal.say("To carry on from its last checkpoint, add --resume to the `learn` command.")
    else:
        command = resume_command(terminal.shown(folder.path), [config])
        terminal.say(f"To carry on from its last checkpoint:\n  {command}")
