import multiprocessing
import multiprocessing.connection
import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import BRIEF, fit, probe

from rl_pipeline import Actions, ActionSpec, GymEnv, UserError
from rl_pipeline.envs.gym.descriptions import describe
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.envs.gym.workers import GymWorkers


def spaces_of(observation=probes.Probe.observation_space, action=probes.Probe.action_space):
    return Spaces(
        {
            "observation": describe(observation, is_action=False),
            "action": describe(action, is_action=True),
        }
    )


def test_nested_observations_become_named_parts():
    observation = {
        "image": np.full((4, 3, 3), 200, np.uint8),
        "pair": (-1, np.float32(0.5)),
        "switches": np.int8([1, 0]),
        "wheels": np.array([1, 2]),
    }
    parts = spaces_of(observation=probes.Everything.observation_space).encode([observation])
    assert parts.pop("image").dtype == np.uint8
    assert {name: part[0].tolist() for name, part in parts.items()} == {
        "pair.0": [1, 0, 0],
        "pair.1": 0.5,
        "switches": [1, 0],
        "wheels": [0, 1, 0, 0, 1],
    }


def test_nested_actions_are_scaled_to_their_bounds_and_offsets():
    translator = spaces_of(action=probes.Everything.action_space)
    assert translator.spec.action == ActionSpec(2, (3, 2, 2))
    [action] = translator.decode(Actions(np.float32([[-1, 0.5]]), np.array([[2, 0, 1]])))
    assert probes.Everything.action_space.contains(action)
    assert action[0].tolist() == [0, 5]
    assert (action[1]["gear"], action[1]["keys"].tolist()) == (7, [0, 1])


def test_a_box_with_open_sides_gets_finite_actions():
    box = spaces.Box(np.float32([-np.inf, 0, -np.inf]), np.float32([np.inf, np.inf, 5]))
    [action] = spaces_of(action=box).decode(Actions(np.float32([[0.5, -1, 1]]), np.zeros((1, 0))))
    assert action.tolist() == [0.5, 0, 5]


def test_an_observation_that_does_not_match_its_space_is_refused():
    with pytest.raises(UserError, match=r"has shape \(3,\), but its space says \(1,\)"):
        spaces_of().encode([np.zeros(3)])


def test_the_final_observation_survives_an_env_that_reuses_its_array():
    env = GymEnv(1, env_id="probes:ReusedBuffer-v0", kwargs={"length": 1})
    env.reset(0)
    step = env.step(Actions(np.zeros((1, 0)), np.zeros((1, 1), int)))
    assert step.endings.observations["observation"].tolist() == [[1]]
    assert step.decisions.observations["observation"].tolist() == [[0]]


@pytest.mark.parametrize(("length", "cut_off"), [(None, True), (1, False)])
def test_an_ending_on_the_time_limit_is_still_an_ending(length, cut_off):
    env = GymEnv(1, env_id="probes:Constant-v0", kwargs={"length": length}, max_episode_steps=1)
    env.reset(0)
    assert env.step(Actions(np.zeros((1, 0)), np.zeros((1, 1), int))).endings.cut_off == [cut_off]


@pytest.mark.slow
def test_workers_give_the_same_weights_as_one_process_and_are_gone_afterwards():
    words = [*probe("Everything"), *BRIEF, "env.collector_env_num=3", "env.evaluator_env_num=1"]
    base, workers = (fit(*words, f"env.manager={name}")[0] for name in ("base", "subprocess"))
    assert base.policy.weights_sha256() == workers.policy.weights_sha256()
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "ZeroDivisionError: the game broke"), ("die", "exit code 7")]
)
def test_a_failure_in_a_worker_is_reported(fault, message):
    settings = {"env_id": "probes:Faulty-v0", "kwargs": {"fault": fault}, "manager": "subprocess"}
    with closing(GymEnv(1, **settings)) as env:
        env.reset(0)
        with pytest.raises(RuntimeError, match=message):
            env.step(Actions(np.zeros((1, 0)), np.zeros((1, 1), int)))


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "MountainCarContinuous-v0"])
def test_gymnasiums_own_envs_train(env_id):
    _, updates = fit(f"env.env_id={env_id}", *BRIEF, "env.max_episode_steps=20")
    assert len(updates.evaluation.finished) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.env_id=Cartpole-v1"], "Did you mean CartPole-v1?"),
        (["env.env_id=nowhere:Game-v0"], "there is no module nowhere"),
        (["env=cartpole", "env.kwargs.gravity=1"], "unexpected keyword argument 'gravity'"),
        (probe("Words"), "observation space holds Text"),
        ([*probe("OneAllowed"), "env.kwargs.allowed=0"], "forbids every choice in branch 0"),
        ([*probe("OneAllowed"), "env.kwargs.size=5"], "mask has 5 entries"),
        (["env=cartpole", "model=gaussian"], "Use model=mlp"),
        (["env=cartpole", "reward=race"], "progress needs the field agent_position"),
    ],
)
def test_an_env_that_cannot_work_is_refused_and_leaves_no_folder(refused, tmp_path, words, message):
    assert message in refused(*words, "hydra.run.dir=run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_worker_imports_neither_torch_nor_numba():
    modules = "rl_pipeline.envs.gym.workers, rl_pipeline.envs.gym.making"
    code = f"import sys, {modules}; print({{'torch', 'numba'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_a_wait_for_a_worker_goes_on_after_windows_interrupts_it(monkeypatch):
    poll = multiprocessing.connection._ConnectionBase.poll
    interruptions = [InterruptedError()]

    def interrupted_once(pipe, seconds):
        if interruptions:
            raise interruptions.pop()
        return poll(pipe, seconds)

    monkeypatch.setattr(multiprocessing.connection._ConnectionBase, "poll", interrupted_once)
    with closing(GymWorkers(partial(gymnasium.make, "CartPole-v1"), 1, [], timeout=60)) as workers:
        assert len(workers.reset([0]).observations) == 1
    assert not interruptions
