"""How often the findings are right: python benchmarks/findings.py [NAME or GROUP ...]

The groups are flawed, sound, presets and third-party. Each trial is made both with `check` and as
an ordinary run. `--check` or `--run` makes only one of the two. The last group needs
`pip install gymnasium-robotics`.
"""

import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from any_env import MAZE
from five_seeds import FOLDERS, LEAN, SEEDS

sys.path += map(str, FOLDERS)
os.environ["WANDB_MODE"] = "disabled"

from flawed_envs import FLAWS, SOUND, Flaw
from flawed_scenes import SCENES, env_build

from rl_pipeline.cli.main import main as run_program

PLANTED_SEEDS = range(105, 110)  # since misses on the usual ones have shaped the rules
GOAL = 0.9  # of the flawed trials
PRESETS = (
    *("unity_race", "cartpole", "pendulum", "acrobot", "lunarlander", "minigrid", "hopper"),
    *("halfcheetah", "simple_spread", "connect_four"),
)
THIRD_PARTY = ("Taxi-v4", "FrozenLake-v1", "Reacher-v5", "InvertedPendulum-v5")
GROUPS = {
    "flawed": [*FLAWS, *(name for name, (flaw, _) in SCENES.items() if flaw.kind)],
    "sound": [*SOUND, *(name for name, (flaw, _) in SCENES.items() if not flaw.kind)],
    "presets": list(PRESETS),
    "third-party": [*THIRD_PARTY, "PointMaze"],
}
HEALTHY = {
    **SOUND,
    **{name: f"env={name}" for name in PRESETS},
    **{name: f"env=gym env.env_id={name} max_env_step=60_000" for name in THIRD_PARTY},
    "PointMaze": MAZE,
}


def trial_for(name: str, folder: Path) -> Flaw:
    if name in SCENES:
        flaw, options = SCENES[name]
        return flaw._replace(words=f"{flaw.words} {env_build(folder / 'build', **options).word}")
    return FLAWS.get(name) or Flaw(None, HEALTHY[name])


def result_of(mode: str, words: Sequence[str], folder: Path) -> dict[str, Any]:
    """What `check --json` prints, or a run's summary. It is in this process, to save the start."""
    words = [*words, *LEAN.split(), "eval.every_env_steps=0", f"hydra.run.dir={folder}"]
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()) as errors:
        status = run_program(["check", "--json", *words] if mode == "check" else words)
    if status:
        sys.exit(errors.getvalue())
    summary = folder / "summary.json"
    return json.loads(printed.getvalue() if mode == "check" else summary.read_text("utf-8"))


def measure(name: str, seed: int, modes: Sequence[str], folder: Path) -> dict[str, bool]:
    """Whether each mode was right, and whether a run learns with the keys in the advice."""
    flaw = trial_for(name, folder)
    words = [*flaw.words.split(), f"seed={seed}"]
    results = {}
    advice = None
    for mode in modes:
        findings = result_of(mode, words, folder / mode)["findings"]
        print(f"{name}, seed {seed}, {mode}: {[f['kind'] for f in findings]}", file=sys.stderr)
        planted = [each["advice"] for each in findings if each["kind"] == flaw.kind]
        results[mode] = bool(planted) if flaw.kind else not findings
        advice = advice or next(iter(planted), None)
    if advice and flaw.mended_score is not None:
        keys = re.findall(r"[a-z_.]+=\S+", advice)
        score = result_of("run", words + keys, folder / "mended")["eval"]["score_mean"]
        print(f"{name}, seed {seed}, with {' '.join(keys)}: {score}", file=sys.stderr)
        results["mended"] = score >= flaw.mended_score
    return results


def main(words: list[str]) -> int:
    modes = [mode for mode in ("check", "run") if f"--{mode}" in words] or ["check", "run"]
    chosen = [word for word in words if not word.startswith("--")] or list(GROUPS)
    columns = [*modes, "mended"]
    print(f"| Env | {' | '.join(columns)} |\n" + "|---" * (1 + len(columns)) + "|")
    found: list[bool] = []
    is_met = True
    for name in (name for word in chosen for name in GROUPS.get(word, [word])):
        trials = []
        for seed in PLANTED_SEEDS if name in GROUPS["flawed"] else SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                trials.append(measure(name, seed, modes, Path(folder)))
        cells = {key: [each[key] for each in trials if key in each] for key in columns}
        shown = (f"{sum(each)} of {len(each)}" if each else "" for each in cells.values())
        print(f"| {name} | {' | '.join(shown)} |", flush=True)
        answers = [right for mode in modes for right in cells[mode]]
        if name in GROUPS["flawed"]:
            found += answers
        else:
            is_met &= all(answers)
    print(f"\nThe planted flaw was found in {sum(found)} of {len(found)} trials.")
    return 0 if is_met and sum(found) >= GOAL * len(found) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
