"""Callbacks, acting on a batch, and tidy rows."""

import gymnasium
import numpy as np
import pandas
import pytest
import torch
from gym_envs import wanderers
from helpers import BRIEF, SHORT_RACE, read_metrics, read_summary

from rl_pipeline import UserError, load_metrics, load_policy, load_results, train
from rl_pipeline.runs.saved import open_policy

SHORT = ["env=cartpole", *BRIEF, "env.max_episode_steps=10"]


class StopAt:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, event):
        if event.env_steps >= self.steps:
            event.stop()


def log_scaled(event, scale):
    event.log({"scaled": scale * event.env_steps})


def test_a_callback_sees_each_update_logs_and_stops():
    events = []
    words = ["max_env_step=1e6", "eval.every_env_steps=128", "log.every_env_steps=0"]
    logger = lambda event: event.log({"steps": torch.tensor(event.env_steps)})  # noqa: E731
    run = train(SHORT, words, callbacks=[events.append, logger, StopAt(192)])
    assert [event.env_steps for event in events] == [64, 128, 192]
    assert ["eval/score_mean" in event.metrics for event in events] == [False, True, False]
    rows = read_metrics(run)
    assert [row["custom/steps"] for row in rows] == [96, 192]
    assert rows[1]["loss/value"] == events[2].metrics["loss/value"]
    assert "eval/score_mean" in rows[1]  # since the last policy may be the best
    assert (run.summary["status"], run.summary["env_steps"]) == ("finished", 192)
    assert events[-1].policy.weights_sha256()


def test_callbacks_are_a_key_too(cli):
    stop = "{_target_:test_python_use.StopAt,steps:128}"
    log = "{_target_:test_python_use.log_scaled,scale:2}"
    assert cli(*SHORT, "max_env_step=640", f"callbacks=[{stop},{log}]", "hydra.run.dir=r")[0] == 0
    assert [row["custom/scaled"] for row in read_metrics("r")] == [128, 256]


def test_a_callback_that_raises_loses_nothing(cli):
    def fail(event):
        event.log({"fine": 1} if event.env_steps < 128 else {"bad": "text"})

    with pytest.raises(UserError, match="can log only numbers, and bad is 'text'"):
        train(SHORT, "max_env_step=192", callbacks=fail, run_dir="run")
    assert (read_summary("run")["status"], read_summary("run")["env_steps"]) == ("failed", 128)
    assert "Resuming from step 128" in cli("resume", "run")[1]
    assert [row["env_steps"] for row in read_metrics("run")] == [64, 128, 192]


@pytest.mark.parametrize("callback", [StopAt, 3, lambda: None])
def test_what_is_not_a_callback_is_refused(callback):
    with pytest.raises(UserError, match="callbacks: "):
        train(SHORT, callbacks=[callback])


def test_a_batch_gets_the_actions_values_and_log_probabilities_of_the_network():
    run = train("env=pendulum", BRIEF, "env.max_episode_steps=5", "model.initial_log_std=-2")
    policy, network = load_policy(run), open_policy(run, trust=False).policy
    observations = gymnasium.make_vec("Pendulum-v1", 3).reset(seed=0)[0]
    actions, values, _ = policy.act_batch(observations)
    assert actions == pytest.approx(np.array([policy.act(each) for each in observations]), abs=1e-6)
    with torch.no_grad():
        assert values == pytest.approx(
            network.value({"observation": torch.tensor(observations)}).numpy()
        )

    sampled = policy.act_batch(list(observations), deterministic=False)
    std = network.log_std.detach().exp().item()
    distance = (sampled.actions - actions)[:, 0] / 2  # the env's bounds are twice the policy's
    density = np.exp(-0.5 * (distance / std) ** 2) / (std * np.sqrt(2 * np.pi))
    assert sampled.log_probs == pytest.approx(np.log(density), abs=1e-3)
    with pytest.raises(UserError, match="it is not a batch"):
        policy.act_batch(observations[0])


def test_each_row_of_a_batch_has_its_own_memory_and_mask():
    run = train(BRIEF, "model=recurrent", "env.frame_stack=2", env="gym_envs:Wanderer")
    policy, env = load_policy(run), wanderers(2, "SameStep")
    observations, _ = env.reset(seed=0)
    masks = [[False, False, True], [True, False, False]]
    first = policy.act_batch(observations, masks)
    assert first.actions["turn"].tolist() == [3, 1]
    env.step(first.actions)
    policy.reset(np.array([True, False]))
    second = policy.act_batch(observations, masks)
    assert (first.values == second.values).tolist() == [True, False]
    with pytest.raises(UserError, match="one boolean for each row"):
        policy.reset([0, 1])


def test_a_batch_of_named_fields():
    run = train("env=unity_race", BRIEF, SHORT_RACE)
    policy = load_policy(run)
    parts = open_policy(run, trust=False).spec.observations
    fields = {name: np.ones((2, *part.shape), part.dtype) for name, part in parts.items()}
    (continuous, _), values, _ = policy.act_batch(fields)
    policy.reset()
    assert continuous[1] == pytest.approx(
        policy.act({n: f[1] for n, f in fields.items()})[0], abs=1e-6
    )
    assert values.shape == (2,)


def test_results_and_metrics_are_tidy_rows():
    runs = {
        (rate, seed): train(
            SHORT, {"seed": seed, "max_env_step": 128, "algo.learn.learning_rate": rate}
        )
        for rate in (0, 0.01)
        for seed in (0, 1)
    }
    results = pandas.DataFrame(load_results("outputs")).set_index(
        ["algo.learn.learning_rate", "seed"]
    )
    assert results["score"].to_dict() == {
        k: r.summary["eval"]["score_mean"] for k, r in runs.items()
    }
    assert set(results["setting"]) == {"learning_rate=0", "learning_rate=0.01"}
    assert set(results["eval/episodes"]) == {2}

    metrics = pandas.DataFrame(load_metrics("outputs"))
    assert metrics.groupby(["setting", "seed"])["env_steps"].agg(list).tolist() == [[64, 128]] * 4
    one = load_metrics(runs[0, 1])
    assert [row["loss/value"] for row in one] == [r["loss/value"] for r in read_metrics(runs[0, 1])]
