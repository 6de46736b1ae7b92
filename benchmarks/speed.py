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
from workloads import EPISODE_STEPS, WORKLOADS, Scene, Workload

from rl_pipeline.config.limits import usable_cores


class Peer(NamedTuple):
    python: str  # the variable that names a Python that has it
    module: str
    script: tuple[str, ...] = ()  # which times it


PEERS = {
    "sb3": Peer("SB3_PYTHON", "stable_baselines3", ("peer_sb3.py", "sb3")),
    "sbx": Peer("SB3_PYTHON", "sbx", ("peer_sb3.py", "sbx")),
    "recurrent_ppo": Peer("SB3_PYTHON", "sb3_contrib", ("peer_recurrent_ppo.py",)),
    "rltools": Peer("SB3_PYTHON", "rltools", ("peer_rltools.py",)),
    "mlagents": Peer("MLAGENTS_PYTHON", "mlagents"),
}
HERE = Path(__file__).resolve().parent
OURS = [sys.executable, "-m", "rl_pipeline"]
ONE_THREAD = {
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "NPROC": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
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


def replay_build(folder: Path, scene: Scene) -> Path:
    build = folder / "Replay.x86_64"
    player = shlex.join([sys.executable, str(HERE / "replay_player.py"), *scene.player_flags])
    build.write_text(f'#!/bin/sh\nexec {player} "$@"\n')
    build.chmod(0o755)
    return build


def trainer_file(folder: Path, scene: Scene, **settings: int) -> Path:
    behavior = {
        "trainer_type": "ppo",
        "hyperparameters": {
            "buffer_size": scene.rollout,
            "batch_size": scene.batch_size,
            "num_epoch": scene.epochs,
            "shared_critic": scene.shared_critic,
        },
        "network_settings": scene.network,
        "time_horizon": 1000,
        "threaded": scene.threaded,
    }
    file = folder / "replay.yaml"
    file.write_text(yaml.safe_dump({"behaviors": {"Replay": behavior | settings}}))
    return file


def steps_per_second(metrics: Path) -> float:
    """By the run's own clock, so the loop's bookkeeping counts. Its end is left out."""
    first, *_, last, _, _ = map(json.loads, metrics.read_text("utf-8").splitlines())
    steps, seconds = (last[key] - first[key] for key in ("env_steps", "time/elapsed"))
    return steps / seconds


def our_timed_updates(work: Workload | Scene) -> int:
    """More than the peer's, so that at the goal both are timed for as long."""
    return round(work.timed_updates * max(work.goals.values()))


def run_ours(work: Workload, folder: Path) -> Measure:
    """The plain command, with Stable-Baselines3's defaults."""
    stretch = work.rollout * max(work.timed_updates // 5, 1)
    words = [f"algo={work.algo}", "task=none", f"algo.collect.n_sample={work.rollout}"]
    words += [f"env.env_id={work.env_id}", f"env.collector_env_num={work.envs}"]
    words += ["model.obs_norm=false", "algo.learn.value_norm=false"]
    if work.algo == "ppo":
        words.append(f"algo.learn.batch_size={work.batch_size}")
        words.append(f"algo.learn.epoch_per_collect={work.epochs}")
    if work.width:
        words.append(f"model.encoder_hidden_size_list=[{work.width},{work.width}]")
    timed = work.rollout * our_timed_updates(work)
    words += [f"max_env_step={timed + 3 * stretch}", f"log.every_env_steps={stretch}"]
    words += ["eval.every_env_steps=0", "checkpoint.every_env_steps=0", "env.evaluator_env_num=0"]
    words += ["env.n_evaluator_episode=1", "eval.max_episode_steps=200", "log.film=false"]
    words += ["wandb.mode=disabled", "device=cpu", "hydra.run.dir=run", *work.overrides]
    _, megabytes = watch([*OURS, *words], folder)
    return Measure(steps_per_second(folder / "run/metrics.jsonl"), megabytes)


def run_our_learn(scene: Scene, folder: Path, **settings: int) -> Measure:
    steps = scene.rollout * (our_timed_updates(scene) + 3)
    file = trainer_file(folder, scene, max_steps=steps, summary_freq=scene.rollout, **settings)
    flags = [f"--env={replay_build(folder, scene)}", "--torch-device=cpu"]
    words = ["log.curves=false", "wandb.mode=disabled"]
    _, megabytes = watch([*OURS, "learn", str(file), *flags, *words], folder)
    return Measure(steps_per_second(folder / "results/ppo/metrics.jsonl"), megabytes)


def run_mlagents(scene: Scene, folder: Path, threads: int) -> Measure:
    episodes = scene.agents * EPISODE_STEPS
    period = episodes * (scene.rollout // episodes + 1)  # it updates only after whole episodes
    steps = period * (scene.timed_updates + 1) + 1
    file = trainer_file(folder, scene, max_steps=steps, summary_freq=period)
    command = [os.environ["MLAGENTS_PYTHON"], "-c", MLAGENTS, str(threads), str(file)]
    command += ["--env", str(replay_build(folder, scene))]
    text, megabytes = watch([*ON_LOOPBACK, *command], folder)
    first, *_, last = re.findall(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s", text)
    return Measure((int(last[0]) - int(first[0])) / (float(last[1]) - float(first[1])), megabytes)


def run_peer_script(peer: str, name: str, folder: Path, threads: int) -> Measure:
    script, *arguments = PEERS[peer].script
    command = [os.environ[PEERS[peer].python], str(HERE / script), *arguments, name, str(threads)]
    text, megabytes = watch(command, folder, **(ONE_THREAD if threads == 1 else {}))
    return Measure(float(text.split()[-1]), megabytes)


def run(contender: str, name: str, threads: int) -> Measure:
    work = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if contender == "ours":
            return (run_our_learn if isinstance(work, Scene) else run_ours)(work, folder)
        if contender == "mlagents":
            return run_mlagents(work, folder, threads)
        return run_peer_script(contender, name, folder, threads)


def is_installed(peer: Peer) -> bool:
    python = os.environ.get(peer.python)
    finds = f"import importlib.util as u; raise SystemExit(not u.find_spec({peer.module!r}))"
    return python is not None and subprocess.run([python, "-c", finds], check=False).returncode == 0


def race(name: str, peers: list[str], repeats: int) -> str:
    """A peer is tried on one thread and on all, and keeps the better for the repeats."""
    cores = 1 if "threads=1" in getattr(WORKLOADS[name], "overrides", ()) else usable_cores()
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
    installed = [peer for peer in PEERS if is_installed(PEERS[peer])]
    for peer in PEERS.keys() - set(installed):
        variable = PEERS[peer].python
        print(f"{peer} is left out: set {variable} to a Python that has it.", file=sys.stderr)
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
