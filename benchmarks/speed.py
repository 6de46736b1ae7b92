"""Us and each installed peer in turn, on the same work: medians, ratios and peak memory.

SB3_PYTHON=... MLAGENTS_PYTHON=... python benchmarks/speed.py [WORKLOAD ...] [--repeats N]

Leave the machine idle. Start-up and compilation are left out for everyone.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import yaml
from workloads import WORKLOADS, Workload

from rl_pipeline.config.limits import usable_cores

HERE = Path(__file__).resolve().parent
PYTHONS = {"sb3": "SB3_PYTHON", "sbx": "SB3_PYTHON", "mlagents": "MLAGENTS_PYTHON"}
MLAGENTS = """
import sys, mlagents.torch_utils, torch
torch.set_num_threads(int(sys.argv.pop(1)))
from mlagents.trainers.learn import main
main()
"""
# mlagents-learn listens on every interface, so it gets a network that has only loopback.
ON_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Measure(NamedTuple):
    rate: float  # steps a second
    megabytes: float  # the peak, over all of its processes


def watch(command: list[str], folder: Path, **variables: str) -> tuple[str, float]:
    """A command's output and peak memory."""
    environment = os.environ | {"PYTHONPATH": str(HERE)} | variables
    with (folder / "output").open("w+") as output:
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        peak = 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):  # one has just ended
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.25)
        output.seek(0)
        text = output.read()
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{text}")
    return text, peak / 2**20


def replay_build(folder: Path) -> Path:
    build = folder / "Replay.x86_64"
    player = shlex.join([sys.executable, str(HERE / "replay_player.py")])
    build.write_text(f'#!/bin/sh\nexec {player} "$@"\n')
    build.chmod(0o755)
    return build


def our_words(work: Workload, folder: Path) -> list[str]:
    """Stable-Baselines3's defaults or, for Unity, those of ML-Agents."""
    words = [f"algo={work.algo}", "task=none", f"algo.collect.n_sample={work.rollout}"]
    words += ["model.obs_norm=false", "algo.learn.value_norm=false"]
    if work.algo == "ppo":
        words += [
            f"algo.learn.batch_size={work.batch_size}",
            f"algo.learn.epoch_per_collect={work.epochs}",
        ]
    if work.width:
        words.append(f"model.encoder_hidden_size_list=[{work.width},{work.width}]")
    if work.env_id:
        return [*words, f"env.env_id={work.env_id}", f"env.collector_env_num={work.envs}"]
    words += ["model.activation=silu", "algo.learn.value_clip=0.2", "algo.learn.adv_norm=rollout"]
    return [
        *words,
        "algo.learn.entropy_weight=5e-3",
        "env=unity",
        f"env.executable={replay_build(folder)}",
    ]


def run_ours(work: Workload, folder: Path, *more: str) -> Measure:
    """The plain command, by the clock in its metrics, so the loop's own bookkeeping counts."""
    stretch = work.rollout * max(work.timed_updates // 5, 1)
    timed = work.rollout * work.timed_updates * (3 if work.width else 1)
    words = [
        *our_words(work, folder),
        f"max_env_step={timed + 2 * stretch}",
        f"log.every_env_steps={stretch}",
    ]
    words += ["eval.every_env_steps=0", "checkpoint.every_env_steps=0", "env.evaluator_env_num=0"]
    words += ["env.n_evaluator_episode=1", "eval.max_episode_steps=200", "log.film=false"]
    words += ["wandb.mode=disabled", "device=cpu", "hydra.run.dir=run", *more]
    _, megabytes = watch([sys.executable, "-m", "rl_pipeline", *words], folder)
    first, *_, last, _ = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    steps, seconds = (last[key] - first[key] for key in ("env_steps", "time/elapsed"))
    return Measure(steps / seconds, megabytes)


def run_mlagents(work: Workload, folder: Path, threads: int) -> Measure:
    hyperparameters = {
        "buffer_size": work.rollout,
        "batch_size": work.batch_size,
        "num_epoch": work.epochs,
    }
    period = 12_800  # it updates only after whole episodes, which here is every 4 x 3200 steps
    behavior = {"trainer_type": "ppo", "hyperparameters": hyperparameters, "time_horizon": 1000}
    behavior |= {"max_steps": period * (work.timed_updates + 1) + 1, "summary_freq": period}
    (folder / "replay.yaml").write_text(yaml.safe_dump({"behaviors": {"Replay": behavior}}))
    command = [os.environ["MLAGENTS_PYTHON"], "-c", MLAGENTS, str(threads), "replay.yaml"]
    text, megabytes = watch([*ON_LOOPBACK, *command, "--env", str(replay_build(folder))], folder)
    first, *_, last = re.findall(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s", text)
    return Measure((int(last[0]) - int(first[0])) / (float(last[1]) - float(first[1])), megabytes)


def run(contender: str, name: str, threads: int) -> Measure:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if contender == "ours":
            return run_ours(WORKLOADS[name], folder)
        if contender == "mlagents":
            return run_mlagents(WORKLOADS[name], folder, threads)
        command = [
            os.environ["SB3_PYTHON"],
            str(HERE / "peer_sb3.py"),
            contender,
            name,
            str(threads),
        ]
        flags = (
            {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "NPROC": "1"}
            if threads == 1
            else {}
        )
        text, megabytes = watch(command, folder, **flags)
        return Measure(float(text.split()[-1]), megabytes)


def is_installed(peer: str) -> bool:
    python = os.environ.get(PYTHONS[peer])
    module = {"sb3": "stable_baselines3"}.get(peer, peer)
    finds = f"import importlib.util as u; raise SystemExit(not u.find_spec({module!r}))"
    return python is not None and subprocess.run([python, "-c", finds], check=False).returncode == 0


def race(name: str, peers: list[str], repeats: int) -> str:
    """A peer is tried on one thread and on all, and keeps the better for the repeats."""
    cores = usable_cores()
    seen = defaultdict(list)
    threads = {"ours": cores}
    for _ in range(repeats):
        for contender in ("ours", *peers):
            choices = [threads[contender]] if contender in threads else sorted({1, cores})
            best, threads[contender] = max((run(contender, name, each), each) for each in choices)
            seen[contender].append(best)
    rates = {who: median(each.rate for each in seen[who]) for who in seen}
    lines = []
    for who, measures in seen.items():
        goal = WORKLOADS[name].goals.get(who)
        ratio = rates["ours"] / rates[who]
        verdict = f"{ratio:.2f} | {goal:g}{' (missed)' * (ratio < goal)}" if goal else " | "
        spread = f"{min(measures).rate:,.0f} to {max(measures).rate:,.0f}"
        peak = max(each.megabytes for each in measures)
        figures = f"{rates[who]:,.0f} | {spread} | {peak:,.0f}"
        lines.append(f"| `{name}` | {who} | {threads[who]} | {figures} | {verdict} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    installed = [peer for peer in PYTHONS if is_installed(peer)]
    for peer in PYTHONS.keys() - set(installed):
        print(f"{peer} is left out: set {PYTHONS[peer]} to a Python that has it.", file=sys.stderr)
    print(
        "| Workload | Trainer | Threads | Steps/s | Range | Peak MB | We are | Goal |\n"
        + "|---" * 8
        + "|"
    )
    for name in flags.names or WORKLOADS:
        peers = [peer for peer in WORKLOADS[name].goals if peer in installed]
        print(race(name, peers, flags.repeats), flush=True)


if __name__ == "__main__":
    main()
