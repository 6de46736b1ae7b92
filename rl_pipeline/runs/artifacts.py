"""What is made of a run once training ends: its final score, film, curves and exported model."""

from pathlib import Path
from typing import Any

from rl_pipeline.config.schema import Config
from rl_pipeline.runs import playing, terminal
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.saved import restore
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.runs.writing import write_whole
from rl_pipeline.training.trained import SavedRun

Models = dict[Path, str]  # the files that have been exported, and which policy each holds


def evaluate_best_policy(training: Training, envs: EnvFactory, folder: RunFolder) -> dict[str, Any]:
    """Put the best weights in the policy, and score and film it. Returns the summary's `eval`."""
    config = training.config
    policy = training.trainer.policy.eval()
    load_weights(policy, load_checkpoint(folder.best).policy.weights, str(folder.best))
    if config.env.is_offline or (config.env.in_editor and not config.demos):
        evaluation = training.trainer.best.evaluation
        basis = "the held-out pairs" if config.env.is_offline else "its latest training episodes"
    else:
        if config.env.in_unity:
            terminal.say("Training is over. Starting the game once more, to score the best policy.")
        evaluation = playing.score_in(envs, policy)
        basis = "fresh episodes"
    assert evaluation is not None
    result = evaluation.to_dict()
    terminal.say(f"\nThe best policy, on {basis}:")
    terminal.show_evaluation(result)
    terminal.warn_of_gaps(result, config)
    if config.log.film:
        with optional("The film could not be drawn"):
            if gif := playing.film(config, policy):
                write_whole(folder.film, gif)
    return result


def draw_run_curves(config: Config, folder: RunFolder) -> None:
    with optional("The curves could not be drawn"):
        from rl_pipeline.runs.curves import draw_curves  # matplotlib is slow to import

        if rows := folder.read_metrics():
            draw_curves(rows, f"{config.exp_name}, seed {config.seed}", folder.curves)


def export_best_policy(config: Config, folder: RunFolder, models: Models) -> None:
    """A run in Unity leaves a file that goes back into the game. It is entered in `models`."""
    if not (config.env.in_unity and (folder.best.exists() or folder.latest.exists())):
        return
    with optional("The policy is saved, but could not be exported"):
        from rl_pipeline.runs.export import export, usual_format

        source = find_checkpoint(folder.path)
        saved = on_the_cpu(config, load_checkpoint(source), source)
        kind = usual_format(saved)
        path = folder.path / kind.file_name
        if config.log.mlagents and str(saved.spec.behavior).lower() == path.stem:
            path = path.with_stem("best")  # since NAME.onnx has that name
        export(saved, kind, path, is_remade=True)
        which = "the best policy evaluated" if source == folder.best else "the latest policy"
        models[path] = f"{which}, from step {saved.env_steps:,}"


def show_models(models: Models) -> None:
    for path, which in models.items():
        terminal.say(f"{'Model':<7}{terminal.shown(path)} ({which})")


def on_the_cpu(config: Config, checkpoint: Checkpoint, path: Path) -> SavedRun:
    """Built from the run's config: the one in an older checkpoint has not been vetted."""
    return restore(config.model_copy(update={"device": "cpu"}), checkpoint, path)
