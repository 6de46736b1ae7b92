"""The keys of `check`, and the kinds of finding."""

from typing import Annotated

from pydantic import AfterValidator

from rl_pipeline.config.base import Names, Positive, Settings
from rl_pipeline.config.errors import suggest

# Worst first: what no setting could learn from, then what slows learning, then symptoms.
FINDING_KINDS = (
    "no_reward",
    "constant_observation",
    "ending_pays",
    "no_learning_signal",
    "reward_outliers",
    "horizon_too_short",
    "sparse_reward",
    "unscaled_observation",
    "reward_up_score_down",
    "endless_episodes",
    "updates_too_large",
    "saturated_actions",
    "entropy_collapse",
    "critic_not_fitting",
    "score_collapsed",
    "one_level_fails",
    "slow_game",
)


def _are_kinds(names: list[str]) -> list[str]:
    for name in names:
        if name not in FINDING_KINDS:
            raise ValueError(f"{name} is not a kind of finding. {suggest(name, FINDING_KINDS)}")
    return names


class CheckSettings(Settings):
    """The keys of `check`."""

    findings: bool
    ignore: Annotated[Names, AfterValidator(_are_kinds)]
    seconds: Positive
