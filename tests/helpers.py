import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from rl_pipeline import ActionSpec, EnvSpec, PartSpec, Policy
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.single_run import SingleRun
from rl_pipeline.runs.building import Experiment
from rl_pipeline.training.collector import Collector

REPOSITORY = Path(__file__).resolve().parents[1]
# Real files from public Unity projects, which are not ours to ship.
SAMPLES = REPOSITORY.parent / "shared" / "unity"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample files are absent")
NO_PICTURES = ["log.curves=false", "log.film=false"]
# One small update, and little else.
BRIEF = [
    "max_env_step=64",
    "algo.collect.n_sample=64",
    "env.collector_env_num=2",
    "env.n_evaluator_episode=2",
    *NO_PICTURES,
]
posix_only = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
SHORT_RACE = ["env.physics.time_limit=2"]


def compose(*words, config_dir=None):
    return SingleRun(Composer(words, config_dir)).config


def probe(name):
    return ["env=gym", f"env.env_id=probes:{name}-v0"]


class Updates(list):
    """Hooks that keep every update, every score and the last evaluation."""

    after_update = list.append
    scores = ()

    def after_review(self, review):
        self.evaluation = review.evaluation
        self.scores = [*self.scores, *([review.evaluation.score] if review.evaluation else ())]

    def after_early_end(self, is_best):
        pass

    def wants_to_stop(self):
        return False


def fit(*words):
    """Trains with no run folder, and gives the trainer and its updates."""
    updates = Updates()
    with Experiment(compose("eval.every_env_steps=0", *words)).open_trainer() as (trainer, _):
        trainer.run(updates)
    return trainer, updates


def collector_of(env, policy, n_sample, **more):
    return Collector(env, policy, SimpleNamespace(n_sample=n_sample, **more), torch.Generator(), 0)


def comparable_metrics(folder):
    """Timings aside."""
    rows = read_metrics(folder)
    return [{key: row[key] for key in row if not key.startswith("time/")} for row in rows]


def value_of(policy, *observations):
    with torch.no_grad():
        return policy.value(
            {"observation": torch.tensor(observations, dtype=torch.float32)}
        ).numpy()


def vector_spec(size=1, continuous=0, branches=()):
    return EnvSpec({"observation": PartSpec((size,))}, ActionSpec(continuous, branches))


def identity_critic(spec):
    """A policy whose value is its one-number observation, so that tests can choose values."""
    policy = Policy(spec, encoder_hidden_size_list=[], obs_norm=False)
    with torch.no_grad():
        policy.critic_head[-1].weight.fill_(1.0)
    return policy


def read_summary(folder):
    return json.loads(Path(folder, "summary.json").read_text("utf-8"))


def read_metrics(folder):
    lines = Path(folder, "metrics.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def write(path, text, encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def program(*words):
    return [sys.executable, "-m", "rl_pipeline", *map(str, words)]


def run_program(*words, **options):
    return subprocess.run(program(*words), capture_output=True, text=True, timeout=300, **options)


def column(values):
    return {"observation": np.array(values, np.float32).reshape(-1, 1)}


def registered(make):
    """The overrides for an env class, or a factory, that a test has just made."""
    name = f"Made{len(gymnasium.registry)}-v0"
    gymnasium.register(name, make, disable_env_checker=True)
    return ["env=gym", f"env.env_id={name}"]
