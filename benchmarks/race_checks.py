"""Checks on trained racers.

python benchmarks/race_checks.py general RUN     new tracks, and physics that differ
python benchmarks/race_checks.py items RUN ...   the score with and without the item buttons
"""

import sys
from dataclasses import replace
from typing import Any

from rl_pipeline.runs.playing import factory_for, score
from rl_pipeline.runs.saved import open_policies

BUNDLED = ["island", "potholes", "s_bend", "twin_lakes", "v_bay"]
UNSEEN = {"tracks": ["generated"], "generated_tracks": 200, "n_evaluator_episode": 4000}
USUAL = {"acceleration": 10.0, "drag": 2.0}


def finish_rates(run: str, env: dict[str, Any], physics: dict[str, float]) -> str:
    saved = open_policies(run, {"env": env | {"physics": physics}}, trust=False)
    [evaluation] = score(factory_for(saved.config), saved.by_name).values()
    levels = evaluation.to_dict()["levels"]
    return ", ".join(f"{name} {level['finish_rate']:.1%}" for name, level in levels.items())


def general(run: str) -> None:
    bundled = {"tracks": BUNDLED, "n_evaluator_episode": 500, "evaluator_env_num": 125}
    print(f"Usual physics: {finish_rates(run, UNSEEN, USUAL)}; {finish_rates(run, bundled, USUAL)}")
    factors = [(a, d) for a in (0.7, 1, 1.3) for d in (0.7, 1, 1.3) if (a, d) != (1, 1)]
    for acceleration, drag in factors:
        physics = {
            "acceleration": acceleration * USUAL["acceleration"],
            "drag": drag * USUAL["drag"],
        }
        rates = [
            finish_rates(run, env, physics)
            for env in (UNSEEN | {"n_evaluator_episode": 1000}, bundled)
        ]
        print(f"Acceleration x {acceleration}, drag x {drag}: {'; '.join(rates)}", flush=True)


class WithoutButtons:
    def __init__(self, policy: Any) -> None:
        self.spec = policy.spec
        self.settings = policy.settings
        self.policy = policy
        self.eval_mode = policy.eval_mode

    def act(self, *given: Any) -> Any:
        choice = self.policy.act(*given)
        return choice._replace(discrete=0 * choice.discrete)


def items(run: str) -> None:
    [saved] = open_policies(run, {}, trust=False).by_name.values()
    policies: list[Any] = [saved.policy, WithoutButtons(saved.policy)]
    used, unused = (
        score(factory_for(saved.config), {"": replace(saved, policy=policy)})[""].score
        for policy in policies
    )
    print(f"{run}: {used:.3f} with items, {unused:.3f} without")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("general", "items"):
        sys.exit(__doc__)
    for folder in sys.argv[2:]:
        {"general": general, "items": items}[sys.argv[1]](folder)
