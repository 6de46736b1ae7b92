"""What is made of a run once training ends: its final score, film, curves and exported model."""

from pathlib import Path
from typing import Any

from rl_pipeline.config.schema import Config
from rl_pipeline.runs import playing, terminal
from rl_pipeline.runs.checkpoint import find_checkpoint, load_checkpoint
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.saved import restore
from rl_pipeline.runs.terminal import optional
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.warm_start import load_weights
from rl_pipeline.runs.writing import write_whole


def evaluate_best_policy(training: Training, envs: EnvFactory, folder: RunFolder) -> dict[str, Any]:
    """Put the best weights in the policy, and score and film it. Returns the summary's `eval`."""
    config = training.config
    policy = training.trainer.policy.eval()
    load_weights(policy, load_checkpoint(folder.best).policy.weights, str(folder.best))
    if config.env.is_offline or (config.env.in_editor and not config.demos):
        evaluation = training.trainer.best.evaluation
        basis = "the held-out pairs" if config.env.is_offline else "its latest training episodes"
    else:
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


def export_for_the_game(config: Config, folder: RunFolder, env_steps: int) -> Path | None:
    """A run in Unity ends with a file that goes back into the game. Returns its path, if any."""
    if not (config.env.in_unity and (folder.best.exists() or folder.latest.exists())):
        return None
    with optional("The policy is saved, but could not be exported"):
        from rl_pipeline.runs.export import export, usual_format

        # Built from our own config: the one in an older best.pt has not been checked for trust.
        path = find_checkpoint(folder.path)
        saved = restore(config.model_copy(update={"device": "cpu"}), load_checkpoint(path), path)
        kind = usual_format(saved)
        export(saved, kind, folder.path / kind.file_name, is_remade=True)
        if saved.env_steps < env_steps:
            terminal.say(
                f"The model is the best policy evaluated, from step {saved.env_steps:,}."
                f" For the latest, export {terminal.shown(folder.latest)}"
            )
        return folder.path / kind.file_name
    return None
