"""`threaded`: the game plays on during an update, and the lag is corrected for."""

import threading

import numpy as np
import pytest
from helpers import (
    NO_PICTURES,
    collector_of,
    fit,
    identity_critic,
    probe,
    read_metrics,
    read_summary,
    registered,
    vector_spec,
)
from probes import Scripted, Signal, scripted_step
from pytest import approx  # noqa: PT013
from torch import Generator

from rl_pipeline import PPO, train
from rl_pipeline.algos.schedules import START

WORDS = ["threaded=true", "algo.collect.n_sample=64", "model.encoder_hidden_size_list=[16]"]
WORDS += ["algo.learn.learning_rate=1e-2", "env.n_evaluator_episode=10", *NO_PICTURES]


def test_the_lag_is_corrected_for_by_hand():
    spec = vector_spec(1, branches=(2,))
    steps = [
        scripted_step([(0, value, reward)]) for value, reward in [(1, 0), (2, 1), (3, 1), (4, 1)]
    ]
    policy = identity_critic(spec)
    rollout = collector_of(Scripted(spec, steps), policy, 3).collect().experience
    present = rollout["log_prob"][:3] + np.log(np.float32([4, 0.5, 1.5]))
    rollout.correct_for_lag(present)
    collect = {"discount_factor": 0.5, "gae_lambda": 1}
    ppo = PPO(policy, Generator(), collect=collect, learn={"value_norm": False})
    ppo.follow_schedules(START)
    batch = ppo.make_batch(rollout, ppo.reward_streams(rollout))

    # The errors are 1, 0.5 and 0, and the traces 1, 0.5 and 1. So A = 1 + 0.5 x 0.5 x 0.5, 0.5, 0.
    assert batch.returns.tolist() == approx([1 + 1.125, 2 + 0.5 * 0.5, 3])
    assert batch.advantage.tolist() == approx([2 * 1.125, 0.5 * 0.5, 0])  # 4 is cut to 2
    assert batch.log_prob.tolist() == approx(present.tolist())


def test_the_game_is_stepped_during_each_update_but_the_last(monkeypatch):
    played = threading.Semaphore(0)
    overlaps = []
    update = PPO.update

    class Counted(Signal):
        def step(self, action):
            played.release()
            return super().step(action)

    def waiting_update(self, rollout, progress):
        steps = 128 if progress.updates == 0 else 64  # the first rollout came before any update
        if progress.updates < 2:
            overlaps.append(all(played.acquire(timeout=30) for _ in range(steps)))
        return update(self, rollout, progress)

    monkeypatch.setattr(PPO, "update", waiting_update)
    _, updates = fit(*registered(Counted), *WORDS, "max_env_step=192", "env.evaluator_env_num=0")
    assert overlaps == [True, True]
    assert [update.steps.stop for update in updates] == [64, 128, 192]
    assert not played.acquire(blocking=False)  # so no rollout was played for nothing


@pytest.mark.slow
def test_it_learns_logs_its_lag_and_repeats_exactly(backend):
    words = [*probe("Hybrid"), *WORDS, "max_env_step=1500", "algo.learn.epoch_per_collect=4"]
    trainee, updates = fit(*words, backend=backend)
    assert updates.evaluation.score > 0.85
    first, second = (update.metrics for update in updates[:2])
    assert (first["lag/gradient_steps"], second["lag/gradient_steps"]) == (0, 4)
    assert second["lag/kl"] > 1e-3 > first["lag/kl"]
    assert (
        fit(*words, backend=backend)[0].policy.weights_sha256() == trainee.policy.weights_sha256()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        "algo=sac algo.collect.buffer_init_steps=0 algo.learn.steps_per_update=8",
        "algo=a2c model.memory_size=4 reward.rnd=true",
    ],
)
def test_a_stopped_run_saves_the_update_that_was_under_way_and_resumes(cli, more):
    class Stopping(Signal):
        steps_in_all = 0

        def step(self, action):
            Stopping.steps_in_all += 1
            if Stopping.steps_in_all == 150:
                raise KeyboardInterrupt
            return super().step(action)

    words = [*registered(Stopping), *WORDS, *more.split(), "env.evaluator_env_num=0"]
    with pytest.raises(KeyboardInterrupt):
        train(words, "max_env_step=256", run_dir="run")
    assert read_summary("run")["env_steps"] == 128
    assert cli("resume", "run")[0] == 0
    assert [row["env_steps"] for row in read_metrics("run")] == [64, 128, 192, 256]


def test_an_update_that_fails_in_its_thread_fails_the_run_and_is_not_saved(monkeypatch):
    update = PPO.update

    def diverging(self, rollout, progress):
        if progress.updates == 1:
            self.policy.actor_head[0].weight.data.fill_(np.nan)
        return update(self, rollout, progress)

    monkeypatch.setattr(PPO, "update", diverging)
    with pytest.raises(FloatingPointError, match="Update 2"):
        train(probe("Signal"), WORDS, "max_env_step=640", run_dir="run")
    summary = read_summary("run")
    assert (summary["status"], summary["env_steps"]) == ("failed", 64)
