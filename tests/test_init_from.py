"""`init_from` keeps a skill, or says why it cannot."""

import numpy as np
import probes
import pytest
import torch
from gymnasium import spaces
from helpers import BRIEF, REPOSITORY, registered

from rl_pipeline import train
from rl_pipeline.runs.saved import open_policy

FROZEN = [*BRIEF, "algo.learn.learning_rate=0", "env.n_evaluator_episode=20"]
ONE = spaces.Box(-1, 1, (1,))


def cues(observed, action=spaces.Discrete(2)):  # noqa: B008
    class Cues(probes.Signal):
        observation_space, action_space = spaces.Dict(observed), action

        def observe(self):
            signs = {"cue": np.float32([self.sign]), "other": np.float32([-self.sign])}
            return {name: signs.get(name, space.sample()) for name, space in observed}

        def play(self, action):
            return super().play(action) if isinstance(action, int) else (0.0, True)

    return registered(Cues)


def test_parts_are_matched_by_name():
    learning = ["algo.learn.learning_rate=0.01", "max_env_step=256"]
    first = train(cues([("cue", ONE), ("other", ONE)]), FROZEN, learning)
    second = train(cues([("other", ONE), ("cue", ONE)]), FROZEN, f"init_from={first.path}")
    assert first.summary["eval"]["score_mean"] == second.summary["eval"]["score_mean"] == 1


STEER, BRAKE = ("steer", ONE), ("brake", ONE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ([[("cue", ONE), ("a", ONE)]], [[("cue", ONE), ("b", ONE)]], "matched by name"),
        ([[("position", ONE)]], [[("speed", ONE)]], "matched by name"),
        ([[("a", spaces.Box(0, 1, (2, 3)))]], [[("a", spaces.Box(0, 1, (3, 2)))]], "and shape"),
        (
            [[("a", ONE)], spaces.MultiDiscrete([2, 3])],
            [[("a", ONE)], spaces.Discrete(5)],
            "[2, 3]",
        ),
        (
            [[("a", spaces.MultiDiscrete([2, 3]))]],
            [[("a", spaces.MultiDiscrete([3, 2]))]],
            "the choices of a",
        ),
        (
            [[("cue", ONE)], spaces.Dict([STEER, BRAKE])],
            [[("cue", ONE)], spaces.Dict([BRAKE, STEER])],
            "its actions were steer",
        ),
    ],
)
def test_the_same_sizes_with_another_meaning_are_refused(refused, before, after, message):
    words = [*BRIEF, "model.obs_norm=false"]
    first = train(cues(*before), words)
    assert message in refused(*cues(*after), *words, f"init_from={first.path}")


def test_a_picture_in_other_units_is_warned_of(cli):
    first = train(cues([("a", spaces.Box(0, 255, (2, 2), np.uint8))]), BRIEF)
    warnings = cli(*cues([("a", spaces.Box(0, 1, (2, 2)))]), *BRIEF, f"init_from={first.path}")[2]
    assert "uint8 from 0 to 255, and this env gives float32 from 0 to 1" in warnings


class Scaled:
    fields = ("cue",)

    def __init__(self, factor=1.0):
        self.factor = factor

    def __call__(self, fields):
        return self.factor * fields["cue"]


class Negated(Scaled):
    def __call__(self, fields):
        return -fields["cue"]


@pytest.mark.slow
def test_features_that_mean_something_else_are_refused(cli, refused):
    words, scaled = [*cues([("cue", ONE)]), *BRIEF], "env.features._target_=test_init_from.Scaled"
    train(words, scaled, run_dir="first")
    assert cli("record", "first", "--trust", "--out", "demos.npz")[0] == 0
    cloning = ["env=offline", "algo=bc", "algo.demos=demos.npz", "max_env_step=1"]
    train(cloning, "algo.collect.n_sample=8", "log.curves=false", run_dir="clone")
    for start in ("init_from=first", "init_from=clone"):
        assert cli(*words, start, scaled, "env.features.factor=1")[0] == 0
        for other in (
            [scaled, "env.features.factor=2"],
            ["env.features=test_init_from.Negated"],
            [],
        ):
            assert "trained on other features" in refused(*words, start, *other)


def test_a_stored_policy_is_fine_tuned_on_its_inputs_as_it_saw_them():
    stored = REPOSITORY / "tests/data/project_v1/runs/cnn"
    run = train(f"experiment={stored / 'config.yaml'}", FROZEN, f"init_from={stored}")
    boards = {"observation": torch.randint(2, (5, 8, 8, 12), dtype=torch.uint8)}
    before, after = (open_policy(each, False).policy.distribution(boards) for each in (stored, run))
    assert torch.equal(before.branch_log_probs[0], after.branch_log_probs[0])
