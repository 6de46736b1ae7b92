import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from rl_pipeline import ActionSpec, EnvSpec, PartSpec, Policy, WeightedReward
from rl_pipeline.backends.fused.backend import FusedBackend, open_fused
from rl_pipeline.backends.peers import ALONE
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.single_run import SingleRun
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.rewards.shaping import ShapedReward, shaper_for
from rl_pipeline.envs.roles import ONLY_ROLE, OnlyRole
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.training.callbacks import Callback
from rl_pipeline.training.collector import Collector, RoleCollector
from rl_pipeline.training.controller import Controller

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


class Updates(list, Callback):
    """A callback that keeps every update, every score and the last evaluation."""

    on_update = list.append
    scores = ()

    def on_iteration_end(self, iteration):
        self.evaluation = iteration.evaluation
        if iteration.evaluation:
            self.scores = [*self.scores, iteration.evaluation.score]


def training_for(config):
    """A context that gives a `Training`, with no run folder."""
    return open_training(EnvFactory(config, prepare_process(config)))


def fit(*words, backend=None):
    """Trains with no run folder, and gives the first trainee and its updates."""
    updates = Updates()
    if backend:
        words = ["device=cpu", f"learner={'autograd' if backend == 'autograd' else 'auto'}", *words]
    with training_for(compose("eval.every_env_steps=0", *words)) as training:
        trainee = training.trainer.first
        assert backend in (None, trainee.facts["learner"]), trainee.facts
        trainee.callbacks.append(updates)
        training.trainer.run()
    return trainee, updates


@contextmanager
def on_backend(name, algorithm, threads=1):
    """Puts an algorithm that a test has built on the backend of this name."""
    if name == "autograd":
        yield algorithm
        return
    with open_fused(algorithm.policy, algorithm.optimizer, threads) as backend:
        algorithm.backend = backend
        yield algorithm


def clipped_gradients(algorithm, metrics):
    """{parameter: flat gradient} as the last optimizer step applied them, on either backend."""
    parameters = algorithm.optimizer.parameters
    if not isinstance(algorithm.backend, FusedBackend):
        return {parameter: parameter.grad.flatten() for parameter in parameters}
    limit = algorithm.learn.grad_clip_value or np.inf
    scale = min(limit / metrics["train/grad_norm"], 1)
    whole = scale * torch.from_numpy(algorithm.backend.gradients[0])
    return dict(zip(parameters, whole.split([each.numel() for each in parameters]), strict=True))


class OnePolicyCollector(RoleCollector):
    def start(self, env):
        self.env = env
        self._collector = Collector(OnlyRole(env), {ONLY_ROLE: self}, False, patience=0)
        self._collector.start(seed=0)
        return self

    def collect(self):
        return self._collector.collect()[ONLY_ROLE]


def collector_of(
    env, policy, n_sample, bootstrap=None, rollout_class=Rollout, peers=ALONE, **controller
):
    shaper = shaper_for(env.spec, WeightedReward(weights={"env": 1}))
    arguments = (Controller(policy, **controller), n_sample, torch.Generator(), bootstrap)
    return OnePolicyCollector(shaper, *arguments, rollout_class, peers).start(env)


class Shaped:
    """An env with its reward shaped, as a collector shapes it."""

    def __init__(self, env, reward):
        self.env = env
        self.shaper = ShapedReward(env.spec, reward)

    def reset(self, seed):
        self.shaper.forget()
        return self.shaper.shape(self.env.reset(seed))

    def step(self, actions):
        self.shaper.note_actions(actions)
        return self.shaper.shape(self.env.step(actions))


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
