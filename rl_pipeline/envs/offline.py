"""The target of `env=offline`."""

from typing import Any

from rl_pipeline.config.errors import UserError


class OfflineEnv:
    """Stands in a config for having no game. Cloning never builds it."""

    def __init__(self, **settings: Any) -> None:
        raise UserError(
            "This run was cloned with env=offline, so it has no game to play. Export it, or train"
            " on from it in a game with init_from=RUN."
        )
