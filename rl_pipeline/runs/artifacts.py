"""What is made of a run once training ends: its final score, film, curves, report and model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_pipeline.config.schema import Config
from rl_pipeline.runs import playing, terminal
from rl_pipeline.runs.checkpoint import Checkpoint, find_policies
from rl_pipeline.runs.diagnosing import Diagnosis
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import rows_by_policy
from rl_pipeline.runs.report import Report
from rl_pipeline.runs.saved import restore
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.runs.writing import write_whole
from rl_pipeline.training.trained import LivePolicy, SavedRun

Models = dict[Path, str]  # the files that have been exported, and which policy each holds


def evaluate_best_policies(
    training: Training, envs: EnvFactory, folder: RunFolder
) -> dict[str, dict[str, Any]]:
    """Put the best weights in each policy, and score and film them. Returns each one's `eval`."""
    config = training.config
    trainees = {training.name_of(each): each for each in training.trainer.trainees.values()}
    found = find_policies(folder.path)
    for name, trainee in trainees.items():
        load_weights(trainee.policy.eval(), found.policies[name].weights, str(found.files[name]))
    policies = {name: each.playable for name, each in trainees.items()}
    evaluations: Mapping[str, Any]
    if config.env.is_offline or (config.env.in_editor and not config.demos):
        evaluations = {name: each.best.evaluation for name, each in trainees.items()}
        basis = "the held-out pairs" if config.env.is_offline else "its latest training episodes"
    else:
        if config.env.in_unity:
            terminal.say("Training is over. Starting the game once more, to score the best policy.")
        evaluations = playing.score(envs, policies)
        basis = "fresh episodes"

    results = {name: evaluation.to_dict() for name, evaluation in evaluations.items()}
    for name, result in results.items():
        terminal.say(f"\nThe best {name if training.has_several else 'policy'}, on {basis}:")
        terminal.show_evaluation(result)
        terminal.warn_of_gaps(result, policies[name].config)
    _write_film(config, envs.trust, policies, folder)
    return results


def _write_film(
    config: Config, trust: bool, policies: Mapping[str, LivePolicy], folder: RunFolder
) -> None:
    if config.log.film:
        with optional("The film could not be drawn"):
            if gif := playing.film(playing.factory_for(config, trust), policies):
                write_whole(folder.film, gif)


def draw_run_curves(config: Config, folder: RunFolder) -> None:
    with optional("The curves could not be drawn"):
        from rl_pipeline.runs.curves import draw_curves  # matplotlib is slow to import

        if rows := folder.read_metrics():
            title = f"{config.exp_name}, seed {config.seed}"
            draw_curves(rows_by_policy(rows), title, folder.curves)


def write_report(
    config: Config, folder: RunFolder, diagnosis: Diagnosis, summary: Mapping[str, Any]
) -> None:
    with optional("The report could not be written"):
        report = Report(config.exp_name, diagnosis.findings, diagnosis.descriptions())
        report.add_run(folder, summary)
        report.write(folder.report)


def export_best_policies(config: Config, folder: RunFolder, models: Models) -> None:
    """A run in Unity leaves files that go back into the game. They are entered in `models`."""
    if not (config.env.in_unity and (folder.best.exists() or folder.latest.exists())):
        return
    with optional("The policy is saved, but could not be exported"):
        from rl_pipeline.runs.export import export, usual_format

        found = find_policies(folder.path)
        for name, source in found.files.items():
            with optional("The policy is saved, but could not be exported"):
                saved = on_the_cpu(config.of_policy(name), found.only(name), source)
                kind = usual_format(saved)
                path = folder.path / kind.file_for(name if len(found.files) > 1 else None)
                if config.log.mlagents and str(saved.spec.behavior).lower() == path.stem:
                    path = path.with_stem("best")  # since NAME.onnx has that name
                export(saved, kind, path, is_remade=True)
                which = "latest policy" if source == folder.latest else "best policy evaluated"
                models[path] = f"the {which}, from step {saved.env_steps:,}"


def show_models(models: Models) -> None:
    for path, which in models.items():
        terminal.say(f"{'Model':<7}{terminal.shown(path)} ({which})")


def on_the_cpu(config: Config, checkpoint: Checkpoint, path: Path) -> SavedRun:
    """Built from the run's config: the one in an older checkpoint has not been vetted."""
    return restore(config.model_copy(update={"device": "cpu"}), checkpoint, path)
