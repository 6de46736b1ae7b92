"""The rules. Each is a function from the evidence to its findings, and is named for their kind."""

from rl_pipeline.config.check_schema import FINDING_KINDS
from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding
from rl_pipeline.diagnosis.rules import (
    episodes,
    levels,
    observations,
    rewards,
    scores,
    speed,
    updates,
)

RULES = (
    observations.constant_observation,
    observations.unscaled_observation,
    rewards.no_reward,
    rewards.sparse_reward,
    rewards.reward_outliers,
    rewards.no_learning_signal,
    episodes.endless_episodes,
    episodes.ending_pays,
    episodes.horizon_too_short,
    updates.updates_too_large,
    updates.saturated_actions,
    updates.entropy_collapse,
    updates.critic_not_fitting,
    scores.reward_up_score_down,
    scores.score_collapsed,
    levels.one_level_fails,
    speed.slow_game,
)
_NOTHING_TO_LEARN = ("no_reward", "sparse_reward", "no_learning_signal", "reward_outliers")
_WRONG_INCENTIVE = ("ending_pays", "reward_up_score_down", "horizon_too_short")
# A symptom is left out beside its cause, since its own advice would lead the wrong way.
CAUSES = {
    "no_learning_signal": ("no_reward", "reward_outliers", "horizon_too_short"),
    "sparse_reward": ("ending_pays",),
    "reward_up_score_down": ("ending_pays",),
    "saturated_actions": (*_NOTHING_TO_LEARN, *_WRONG_INCENTIVE, "updates_too_large"),
    "entropy_collapse": (*_NOTHING_TO_LEARN, *_WRONG_INCENTIVE, "updates_too_large"),
    "critic_not_fitting": (
        *_NOTHING_TO_LEARN,
        *("horizon_too_short", "updates_too_large", "unscaled_observation"),
    ),
    "score_collapsed": _WRONG_INCENTIVE,
}


def new_findings(evidence: Evidence, known: list[Finding]) -> list[Finding]:
    """Those that the evidence gives and that are not yet known, worst first."""
    ignored = evidence.config.check.ignore
    identities = {finding.identity for finding in known}
    found = [each for rule in RULES for each in rule(evidence)]
    kinds = {finding.kind for finding in (*known, *found)}
    return worst_first(
        [
            finding
            for finding in found
            if finding.identity not in identities
            and finding.kind not in ignored
            and kinds.isdisjoint(CAUSES.get(finding.kind, ()))
        ]
    )


def worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: FINDING_KINDS.index(finding.kind))
