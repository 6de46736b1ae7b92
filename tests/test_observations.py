"""How observations are scaled and laid out, and what happens to those that do not fit."""

import os
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
import probes
import pytest
import torch
from gymnasium import spaces
from helpers import BRIEF, collector_of, fit, probe, registered, vector_spec
from pytest import approx  # noqa: PT013
from test_gym import spaces_of

from rl_pipeline import (
    Actions,
    ActionSpec,
    Decisions,
    EnvSpec,
    PartSpec,
    Policy,
    Step,
    UserError,
    load_policy,
    train,
)
from rl_pipeline.envs.views import FrameStack
from rl_pipeline.models.pictures import layout_of
from rl_pipeline.models.scaling import InputScaling

SMALL_CNN = ["model.kernel_size=[2]", "model.stride=[1]", "model.encoder_hidden_size_list=[4,16]"]


def board(space, dark, lit):
    """A random board, one cell of which gives the answer."""

    class Board(probes.Signal):
        observation_space = space

        def observe(self):
            cells = self.np_random.integers(2, size=space.shape)
            cells[1, 1] = self.sign > 0
            return np.where(cells, lit, dark).astype(space.dtype)

    return registered(Board)


@pytest.mark.slow
@pytest.mark.parametrize("model", [[], ["model.obs_norm=false"], SMALL_CNN], ids=str)
@pytest.mark.parametrize(
    ("high", "dtype", "lit"), [(1, "uint8", 1), (255, "uint8", 1), (60_000, "float32", 60_000)]
)
def test_a_board_is_learnt_whatever_its_dtype_and_bounds(high, dtype, lit, model):
    words = [*board(spaces.Box(0, high, (3, 3), dtype), 0, lit), *model, *BRIEF]
    words += ["max_env_step=768", "algo.collect.n_sample=256", "algo.learn.learning_rate=3e-3"]
    words += ["env.collector_env_num=16", "env.n_evaluator_episode=50"]
    assert fit(*words)[1].evaluation.score == 1


@pytest.mark.parametrize(
    ("dtype", "bounds", "batches", "scaled"),
    [
        ("uint8", None, [[0, 204]], [0, 0.8]),
        ("uint8", (0, 1), [[0, 1]], [0, 1]),
        ("uint8", (0, 255), [[0, 10]], [0, 1]),  # bounds that are far too wide
        ("uint8", (0, 255), [[0, 10], [5, 20]], [0.25, 1]),
        ("uint8", (0, 255), [[0, 0], [0, 51]], [0, 0.2]),  # a black screen at first
        ("float32", (0, 255), [[0, 51]], [0, 0.2]),
        ("float32", (-4, 2), [[-2, 1]], [-0.5, 0.25]),
        ("float32", (1000, 1002), [[1000, 1001]], [0, 0.5]),
        ("float32", None, [[-50, 200]], [-0.25, 1]),
    ],
)
def test_a_picture_is_scaled_by_its_bounds_or_by_what_was_seen(dtype, bounds, batches, scaled):
    parts = {"picture": PartSpec((1, 2), dtype, bounds)}
    scaling, loaded = (InputScaling(parts, ["picture"], obs_norm=True) for _ in range(2))
    for batch in batches:
        seen = {"picture": np.array([[batch]], dtype)}
        scaling.merge(scaling.measure(seen, [0]))
    loaded.load_state_dict(scaling.state_dict())
    assert loaded({"picture": torch.from_numpy(seen["picture"])})["picture"][
        0, 0
    ].tolist() == approx(scaled)


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_each_channel_has_its_own_scale(layout):
    planes = np.float32([[[0, 1]], [[0, 500]], [[0, 0]]])
    axes = (1, 2, 0) if layout == "channels_last" else (0, 1, 2)
    seen = planes.transpose(axes)[np.newaxis]
    part = PartSpec(seen.shape[1:], bounds=(0, 1000), layout=layout)
    scaling = InputScaling({"board": part}, ["board"], obs_norm=True)
    scaling.merge(scaling.measure({"board": seen}, [0]))
    scaled = scaling({"board": torch.from_numpy(seen)})["board"][0].numpy()
    assert scaled.transpose(np.argsort(axes)).tolist() == [[[0, 1]], [[0, 0.5]], [[0, 0]]]


def test_bytes_are_standardised_as_the_same_floats_are():
    values = np.random.default_rng(0).integers(200, size=(700, 2, 2))
    results = []
    for dtype in ("uint8", "float32"):
        scaling, seen = InputScaling({"a": PartSpec((2, 2), dtype)}, [], True), values.astype(dtype)
        scaling.merge(scaling.measure({"a": seen}, np.arange(700)))
        results.append(scaling({"a": torch.from_numpy(seen)})["a"].numpy())
    assert results[0] == approx((values - values.mean(0)) / values.std(0), abs=1e-4)
    assert results[0] == approx(results[1], abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "known", "setting", "read_as"),
    [
        ((8, 8, 12), None, "auto", (12, 8, 8)),
        ((12, 8, 8), None, "auto", (12, 8, 8)),
        ((4, 96, 64, 3), None, "auto", (12, 96, 64)),
        ((2, 6, 7), None, "auto", (2, 6, 7)),
        ((6, 7, 12), None, "channels_last", (12, 6, 7)),
        ((20, 20, 5), "channels_first", "channels_last", (20, 20, 5)),
    ],
)
def test_the_layout_is_the_envs_or_the_keys_or_else_a_guess(shape, known, setting, read_as):
    assert layout_of(PartSpec(shape, layout=known), setting)[1:4] == read_as


def test_stacked_grey_frames_are_channels():
    spec = EnvSpec({"board": PartSpec((6, 3))}, ActionSpec(1))
    assert layout_of(FrameStack(spec, 6).spec.observations["board"], "auto")[1:4] == (6, 6, 3)


def test_the_layout_is_printed(cli):
    out = cli(*board(spaces.Box(0, 1, (8, 8, 12)), 0, 1), *SMALL_CNN, *BRIEF)[1]
    assert "observation is a picture of 8 x 8 with 12 channels, channels last (a guess" in out


BYTES = spaces.Box(0, 255, (2, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "observations", "message"),
    [
        (BYTES, [np.zeros((3, 2))], r"has shape \(3, 2\), but its space says \(2, 3\)"),
        (BYTES, [np.zeros((2, 3)), np.zeros((2, 2))], "not always numbers of shape"),
        (BYTES, [np.full((2, 3), 300)], "holds 300, but its space is uint8"),
        (BYTES, [np.full((2, 3), np.nan)], "holds nan, but its space is uint8"),
        (spaces.Discrete(3), [1.5], "outside its space"),
        (spaces.Dict({"cue": BYTES}), [{"other": 0}], "has no cue"),
    ],
)
def test_an_observation_that_cannot_be_read_is_refused(space, observations, message):
    with pytest.raises(UserError, match=message):
        spaces_of(observation=space).encode(observations)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (BYTES, np.full((2, 3), 0.5), "holds fractions"),
        (BYTES, np.zeros(6, np.uint8), "It is reshaped"),
        (spaces.Box(np.float32([0, 0]), np.float32([9, 1])), [5, 5], "5 at index [1], outside"),
        (spaces.Box(0, 1, (2, 2), np.uint8), np.full((2, 2), 255, np.uint8), "bounds of 0 to 1"),
        (spaces.MultiBinary(2), [0, 2], "bounds of 0 to 1"),
    ],
)
def test_one_that_does_not_fit_its_space_is_warned_of_once(caplog, space, observation, message):
    translator = spaces_of(observation=space)
    translator.encode([space.sample()])
    assert not caplog.text
    for _ in range(2):
        translator.encode([observation])
    assert caplog.text.count(message) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": {"observation": np.zeros((1, 1), "f4")}}, r"spec says \(1, 2\)"),
        ({"observations": {}}, "its observation does not"),
        ({"reward": np.zeros((1, 1), "f4")}, "rewards of shape"),
        ({"mask": np.ones((1, 1), bool)}, "mask has shape"),
    ],
)
def test_your_own_env_is_held_to_its_spec(changes, message):
    spec = vector_spec(2, branches=(3,))
    fields = {"observations": {"observation": np.zeros((1, 2), "f4")}, "reward": np.zeros(1, "f4")}
    env = probes.Scripted(spec, [Step(Decisions(np.arange(1), **fields | changes))])
    with pytest.raises(UserError, match=message):
        collector_of(env, Policy(spec), 1)


def test_a_mask_that_reset_leaves_out_is_warned_of(cli):
    class Forgetful(probes.Constant):
        def info(self):
            return {"action_mask": [True, False]} if self.steps else {}

    assert "Does reset() give one" in cli(*registered(Forgetful), *BRIEF, "env.kwargs.length=3")[2]


def test_a_loaded_policy_checks_what_it_is_given():
    policy = load_policy(train(probe("Recall"), BRIEF), trust=True)
    seen, mask = np.zeros(5), [1, 1, 1, 0]
    assert policy.act(seen, mask)["pick"] != 3
    with pytest.warns(UserWarning, match="trained with action masks"):
        policy.act(seen)
    with pytest.warns(UserWarning, match="holds 7 at index"):
        policy.act(seen + 7, mask)
    for given, message in [
        ((seen * np.nan, mask), "NaN"),
        ((seen[:4], mask), "has shape"),
        ((seen, [1, 1]), "mask has shape"),
        ((seen, [0, 0, 0, -np.inf]), "1 or True"),
        ((seen, [0] * 4), "forbids every choice"),
    ]:
        with pytest.raises(UserError, match=message):
            policy.act(*given)


def test_a_loaded_unity_policy_checks_its_images():
    policy = load_policy(Path(__file__).with_name("data") / "project_v1/runs/unity_grid")
    seen = {"obs_0": np.zeros((2, 3, 4)), "obs_1": np.zeros((1, 3, 4))}
    for wrong, message in [
        ({"obs_0": seen["obs_0"]}, "that has obs_1"),
        (seen | {"obs_0": np.zeros((3, 4, 2))}, "in training it was"),
        (seen | {"obs_1": np.full((1, 3, 4), 200.0)}, "floats from 0 to 1"),
    ]:
        with pytest.raises(UserError, match=message):
            policy.act(wrong)


@pytest.mark.parametrize(
    ("box", "ends"),
    [
        (spaces.Box(-np.finfo("f4").max, np.finfo("f4").max, (1,)), [-1, 1]),
        (spaces.Box(-1e20, 1e20, (1,), np.float64), [-1, 1]),
        (spaces.Box(3, np.finfo("f2").max, (1,), np.float16), [3, 5]),
        (spaces.Box(0, np.inf, (1,), np.int64), [0, 2]),
        (spaces.Box(0, np.inf, (1,), np.int16), [0, 2]),
        (spaces.Box(np.iinfo("i4").min, 5, (1,), np.int32), [3, 5]),
    ],
    ids=str,
)
def test_a_stand_in_for_no_bound_is_no_bound(box, ends):
    translator = spaces_of(action=box)
    actions = translator.decode(Actions(np.float32([[-1], [1]]), np.zeros((2, 0))))
    assert (np.ravel(actions).tolist(), translator.has_open_actions) == (ends, True)


def test_wide_bounds_are_kept_and_warned_of(cli):
    class Radio(probes.Constant):
        action_space = spaces.Box(2e9, 3e9, (1,), np.float64)

    assert "bounds that span" in cli(*registered(Radio), *BRIEF, "env.kwargs.length=1")[2]
    [action] = spaces_of(action=Radio.action_space).decode(
        Actions(np.zeros((1, 1)), np.zeros((1, 0)))
    )
    assert action == 2.5e9


@pytest.mark.parametrize(("limit", "score"), [("null", 100), (1, 50)])
def test_the_score_is_the_true_return_behind_a_reward_wrapper(limit, score):
    def make():
        recorded = gymnasium.wrappers.RecordEpisodeStatistics(probes.Constant(reward=50, length=2))
        return gymnasium.wrappers.NormalizeReward(recorded)

    assert (
        fit(*registered(make), *BRIEF, f"env.max_episode_steps={limit}")[1].evaluation.score
        == score
    )


class FourValues(probes.Signal):
    def step(self, action):
        return self.observe(), 0.0, True, {}


class NoInfo(probes.Signal):
    def reset(self, seed=None, options=None):
        return np.zeros(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.env_id=FourValues-v0"], "terminated, truncated"),
        (["env.env_id=FourValues-v0", "env.max_episode_steps=5"], "terminated, truncated"),
        (["env.env_id=NoInfo-v0"], "must give (observation, info)"),
        (["env=custom", "env._target_=probes.Signal"], "env=gym env.env_id=probes:Signal"),
        (["env=custom", "env._target_=argparse.Namespace"], "it lacks spec"),
    ],
)
def test_an_env_of_another_interface_is_told_what_to_change(refused, words, message):
    assert message in refused(*words, *BRIEF)


class Watched(torch.nn.Sequential):
    """Batch norm, which cannot learn from one row. Notes whether each call is a gradient step."""

    output_size = 4
    calls: ClassVar[set] = set()

    def __init__(self, shapes):
        super().__init__(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4))

    def forward(self, parts):
        self.calls.add((self.training, torch.is_grad_enabled()))
        return super().forward(parts["observation"])


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_your_encoder_is_in_training_mode_for_gradient_steps_alone(algo):
    Watched.calls.clear()
    words = [f"algo={algo}", "model.encoder=test_observations.Watched", "env.collector_env_num=1"]
    fit(*probe("Signal"), *BRIEF, *words, "max_env_step=128")
    assert Watched.calls == {(True, True), (False, False)}


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "is_black"), [(None, False), ("dummy", True)])
def test_a_film_leaves_the_video_driver_alone(cli, monkeypatch, driver, is_black):
    class Shy(probes.BrokenCamera):
        def render(self):
            return np.full((4, 4, 3), 0 if "SDL_VIDEODRIVER" in os.environ else 99, np.uint8)

    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    if driver:
        monkeypatch.setenv("SDL_VIDEODRIVER", driver)
    warnings = cli(*registered(Shy), *BRIEF, "log.film=true", "hydra.run.dir=run")[2]
    assert (Path("run/film.gif").exists(), "all black" in warnings) == (True, is_black)
