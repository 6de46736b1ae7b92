"""A finding about where the time goes."""

from collections.abc import Iterator

from rl_pipeline.config.limits import usable_cores
from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding, counted, number
from rl_pipeline.diagnosis.history import Rows, total_of

TIMES = {"time/env": "the game", "time/inference": "choosing actions", "time/update": "learning"}
FEWEST_SECONDS = 3.0
GAME_SHARE = 0.8  # of the time
SLOW_CALL = 0.005  # seconds for one step of all the agents together
SLOW_STEP = 0.001  # seconds for each agent's step, at which a million take a quarter of an hour


def time_shares(rows: Rows) -> str:
    seconds = {what: total_of(rows, key) for key, what in TIMES.items()}
    whole = sum(seconds.values())
    return ", ".join(f"{what} {spent / whole:.0%}" for what, spent in seconds.items())


def slow_game(evidence: Evidence) -> Iterator[Finding]:
    """Only where something can be done about it."""
    rows = evidence.rows
    seconds = total_of(rows, "time/env")
    calls = total_of(rows, "env_calls")
    steps = total_of(rows, "steps")
    if seconds < FEWEST_SECONDS or not calls:
        return
    whole = sum(total_of(rows, key) for key in TIMES)
    is_slow = seconds / calls > SLOW_CALL and seconds / steps > SLOW_STEP
    if is_slow and seconds > GAME_SHARE * whole and (advice := _advice(evidence)):
        yield Finding(
            "slow_game",
            "game",
            f"The time goes on {time_shares(rows)}. The game takes {number(1000 * seconds / calls)}"
            f" ms to step {counted(steps / calls, 'agent')}, so a million steps take"
            f" {counted(1e6 * whole / steps / 60, 'minute')}.",
            advice,
        )


def _advice(evidence: Evidence) -> str | None:
    env = evidence.config.env
    areas = "Copy the training area within the scene, so that more agents decide at each step."
    if env.in_editor:
        return f"{areas} A build is faster than the Editor, and several builds can run at once."
    if env.in_unity:
        if env.collector_env_num >= usable_cores():
            return areas
        key = evidence.override("env.collector_env_num", 2 * env.collector_env_num)
        return f"{areas} To run more builds at once, add {key} to the command."
    if evidence.setting("env.manager") == "base" and usable_cores() > 1:
        key = evidence.override("env.manager", "subprocess")
        return f"Its copies take turns on one core. Add {key} to the command."
    return None
