"""What a run over several processes cannot do yet."""

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config

ALGORITHMS = ("rl_pipeline.PPO", "rl_pipeline.A2C")


def cannot_spread(what: str, advice: str = "Start it without torchrun or srun.") -> UserError:
    return UserError(f"{what} cannot be spread over several processes yet. {advice}")


def require_spreadable(config: Config) -> None:
    """Of the config of one policy."""
    algorithm = config.algo.target
    is_used = {
        f"The algorithm {algorithm.removeprefix('rl_pipeline.')}": algorithm not in ALGORITHMS,
        "self_play": bool(config.self_play),
        "cloning": bool(config.cloning),
        "threaded": config.threaded,
        "Training in the Editor": config.env.in_editor,
        **{f"reward.{name}": True for name in config.signals},
    }
    for what in is_used:
        if is_used[what]:
            raise cannot_spread(what)
