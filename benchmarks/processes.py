"""One run over four hosts against one, with a stand-in build that takes 10 ms a step.

    python benchmarks/processes.py [rates] [scores] [messages]

The hosts are network namespaces, so it needs Linux, root, iproute2, ping and, for the delay,
Debian's vde-switch and vde-wirefilter. Leave the machine idle. The exit status is 1 if a goal is
missed.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

from scipy.stats import ttest_ind

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

from builds import Build  # noqa: E402
from hosts import Hosts  # noqa: E402

PROCESSES = 4
RATE_GOAL = 3
DELAY_MS = 5  # one way
REPEATS = 3
SEEDS = range(100, 105)
HALFWAY = 20_480  # steps
# The first is like a usual trainer file. The Unity defaults make many more, and smaller, steps.
SETTINGS = {
    "large minibatches": [
        "algo.collect.n_sample=4096",
        "algo.learn.batch_size=512",
        "algo.learn.epoch_per_collect=3",
        "algo.learn.reused_rollouts=0",
        "algo.learn.recompute_adv=false",
    ],
    "the Unity defaults": [],
}
MESSAGE_FLOATS = (40_000, 4_000_000)  # the gradients of a small MLP, and of a large CNN

Row = dict[str, Any]


def train(hosts: int, words: list[str], delay_ms: float = 0) -> list[Row]:
    """Gives a row of metrics for each update. The task has 16 agents in each build."""
    with tempfile.TemporaryDirectory() as name, Hosts(hosts, delay_ms) as network:
        folder = Path(name)
        options = {"task": "roller", "budget": 0, "step_seconds": 0.01}
        build = Build("task", folder / "build", HERE / "to_target" / "scene.py", **options)
        plain = ["env.evaluator_env_num=0", "env.n_evaluator_episode=16", "wandb.mode=disabled"]
        plain += ["log.every_env_steps=1", "log.curves=false", "log.report=false"]
        command = ["env=unity", build.word, *plain, *words, f"hydra.run.dir={folder / 'run'}"]
        if any(each.wait() for each in network.torchrun(*command, logs=folder)):
            sys.exit((folder / "host0.log").read_text("utf-8"))
        return list(map(json.loads, (folder / "run/metrics.jsonl").read_bytes().splitlines()))


def rate_of(rows: list[Row]) -> float:
    """By the clock, without the first and the last update, which start and end things."""
    first, last = rows[1], rows[-2]
    return (last["env_steps"] - first["env_steps"]) / (last["time/elapsed"] - first["time/elapsed"])


def rates() -> bool:
    ratios = []
    for name, words in SETTINGS.items():
        steps = 28_000 if words else 8_000
        medians = []
        for hosts, delay in ((1, 0), (PROCESSES, 0), (PROCESSES, DELAY_MS)):
            budget = f"max_env_step={steps if words or not delay else 1_600}"
            repeats = REPEATS if words else 1
            seen = [rate_of(train(hosts, [*words, budget], delay)) for _ in range(repeats)]
            medians.append(median(seen))
            print(
                f"{name}, {hosts} hosts, {delay} ms: {medians[-1]:,.0f} steps/s"
                f" ({min(seen):,.0f} to {max(seen):,.0f}), {medians[-1] / medians[0]:.2f} x",
                flush=True,
            )
        ratios.append(medians[1] / medians[0])
    return ratios[0] >= RATE_GOAL


def scores() -> bool:
    """On fresh episodes, while they are still rising and at the end, and in training."""
    words = [*SETTINGS["large minibatches"], f"max_env_step={2 * HALFWAY}"]
    words += ["env.evaluator_env_num=1", "env.n_evaluator_episode=192", "eval.deterministic=false"]
    words += [f"eval.every_env_steps={HALFWAY}"]
    ways = {
        "one process": (1, []),
        "one process with four builds": (1, [f"env.collector_env_num={PROCESSES}"]),
        "four processes": (PROCESSES, []),
    }
    runs = {
        name: [train(hosts, [*words, *more, f"seed={seed}"]) for seed in SEEDS]
        for name, (hosts, more) in ways.items()
    }
    chances = []
    for key in ("eval/score_mean", "episode/score_mean"):
        for place, when in enumerate(("halfway", "at the end")):
            seen = {
                name: [[row for row in rows if "eval/episodes" in row][place][key] for rows in each]
                for name, each in runs.items()
            }
            for name, own in seen.items():
                chance = ttest_ind(own, seen["four processes"], equal_var=False).pvalue
                each = ", ".join(f"{score:.3f}" for score in own)
                print(f"{key} {when}, {name}: {fmean(own):.3f} ({each}), p = {chance:.2f}")
                chances += [chance] * key.startswith("eval/")
    return not any(chance < 0.05 for chance in chances)


def messages() -> bool:
    """The time that it takes to sum one gradient over the hosts."""
    for hosts, delay in ((2, 0), (PROCESSES, 0), (2, DELAY_MS), (PROCESSES, DELAY_MS)):
        with tempfile.TemporaryDirectory() as name, Hosts(hosts, delay) as network:
            ping = [*network.hosts[0].enter, "ping", "-qc5", "-i0.2", "host1"]
            round_trip = subprocess.check_output(ping, text=True).splitlines()[-1].split("/")[4]
            sizes = MESSAGE_FLOATS[: 1 if delay else None]
            for launcher in network.torchrun(
                *sizes, module="benchmarks.processes", logs=Path(name)
            ):
                launcher.wait()
            said = Path(name, "host0.log").read_text("utf-8").strip()
        print(f"{hosts} hosts, a ping of {round_trip} ms: {said}", flush=True)
    return True


def time_sums(sizes: list[int]) -> None:
    """In each of torchrun's processes."""
    import torch
    import torch.distributed as dist

    from rl_pipeline.runs.distributed.collectives import patient_threads, total_of

    torch.set_num_threads(1)  # as in a run with a small network
    with patient_threads():
        dist.init_process_group("gloo")
    for size in sizes:
        gradient = torch.zeros(size)
        seconds = []
        for _ in range(30):
            started = perf_counter()
            total_of(gradient)
            seconds.append(perf_counter() - started)
        print(f"{size:,} floats in {1000 * median(seconds):.1f} ms;", end=" ")
    dist.destroy_process_group()


if __name__ == "__main__":
    parts = {"rates": rates, "scores": scores, "messages": messages}
    if sys.argv[1:] and sys.argv[1].isdecimal():
        time_sums(list(map(int, sys.argv[1:])))
    else:
        sys.exit(0 if all([parts[name]() for name in sys.argv[1:] or parts]) else 1)  # noqa: C419
