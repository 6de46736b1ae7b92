"""Demonstrations: reading them, cloning from them, recording them, and fine-tuning afterwards."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from builds import QUICK, Build
from helpers import (
    BRIEF,
    NO_PICTURES,
    SAMPLES,
    SHORT_RACE,
    compose,
    fit,
    needs_samples,
    probe,
    read_metrics,
    read_summary,
    training_for,
)
from pytest import approx  # noqa: PT013
from recordings import demo_bytes, entry, signal_records, write_demo

from rl_pipeline import load_policy, train
from rl_pipeline.data.demos.unity_demo import read_demo
from rl_pipeline.envs.unity.decoding import Dialect

CLONE = ["algo=bc", "max_env_step=8000", "algo.learn.learning_rate=1e-2", *NO_PICTURES]
OFFLINE = ["env=offline", *CLONE]
SIGNS = np.random.default_rng(0).choice([-1, 1], 200)
PERFECT = {
    "Signal": (SIGNS > 0) * 1,
    "Aim": 15.0 + 3 * SIGNS,
    "Branches": np.where(SIGNS[:, None] > 0, [3, 0], [1, 2]),
    "Hybrid": np.c_[15.0 + 3 * SIGNS, SIGNS > 0],
}


def npz(path="demos.npz", **changes):
    arrays = {"states": 1000.0 + SIGNS, "actions": PERFECT["Signal"], "traj_lengths": [1] * 200}
    np.savez(
        path, **{name: value for name, value in (arrays | changes).items() if value is not None}
    )
    return f"algo.demos={path}"


@pytest.mark.slow
@pytest.mark.parametrize("name", PERFECT)
def test_every_kind_of_action_is_cloned_from_the_envs_own_units(name):
    run = train(probe(name), CLONE, npz(actions=PERFECT[name]))
    assert run.summary["demo_pairs"] == 200
    assert run.summary["eval"]["score_mean"] > 0.95
    losses = [row["loss/held_out"] for row in read_metrics(run)]
    assert losses[-1] < losses[0]


def test_offline_takes_shapes_from_the_data_and_chooses_by_held_out_loss(cli, refused):
    images = np.uint8(np.ones((200, 6, 6, 3)) * (SIGNS[:, None, None, None] > 0) * 255)
    run = train(OFFLINE, npz(states=None, images=images))
    best = min(row["loss/held_out"] for row in read_metrics(run))
    assert (run.summary["eval"]["score_mean"], run.summary["eval"]["held_out_loss"]) == (None, best)
    assert load_policy(run).act({"images": images[0]})[1] == PERFECT["Signal"][0]
    assert cli("export", run.path)[0] == 0
    assert "no game to play" in refused("evaluate", run.path)


def test_held_out_pairs_are_never_learnt_from():
    rng = np.random.default_rng(0)
    demos = npz(states=rng.normal(size=(200, 30)), actions=rng.integers(2, size=200))
    last = fit(*OFFLINE, demos)[1][-1].metrics
    assert last["loss/policy"] < 0.1 < 0.7 < last["loss/held_out"]


class OwnClone:
    """A user's own cloning algorithm, which shares no code with BC."""

    n_sample = 200

    def __init__(self, policy, **settings):
        self.policy = policy
        self.optimizer = torch.optim.Adam(policy.parameters(), 0.01)
        self.state_dict = self.optimizer.state_dict
        self.load_state_dict = self.optimizer.load_state_dict

    def update(self, examples, progress):
        distribution, _ = self.policy(*examples.shown.inputs)
        self.optimizer.zero_grad()
        (-distribution.log_prob(examples.shown.action).mean()).backward()
        self.optimizer.step()
        return {"held_out_pairs": len(examples.held_out)}


@pytest.mark.slow
def test_a_users_own_algorithm_learns_from_demonstrations(refused):
    words = [*CLONE, npz(), "algo._target_=test_cloning.OwnClone", "algo.held_out=0.25"]
    updates = fit(*probe("Signal"), *words)[1]
    assert updates[-1].metrics["held_out_pairs"] == 50
    assert updates.evaluation.score == 1
    assert "OwnClone has no attribute held_out_loss" in refused("env=offline", *words)


def test_neither_a_chunk_nor_a_frame_stack_crosses_an_episodes_end():
    demos = npz(states=np.arange(7.0), actions=np.arange(7) / 10, traj_lengths=[4, 1, 2])
    words = [demos, "env.horizon_steps=2", "env.frame_stack=2", "algo.held_out=0"]
    with training_for(compose(*OFFLINE, *words)) as training:
        shown = training.trainer.source.collect()[""].experience.shown
    rows = torch.cat([shown.observations["states"].flatten(1), 10 * shown.action.continuous], 1)
    assert rows.unique(dim=0).round().tolist() == [
        [0, 0, 0, 1],
        [0, 1, 1, 2],
        [1, 2, 2, 3],
        [5, 5, 5, 6],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": None}, "has no array `actions`"),
        ({"traj_lengths": [5]}, "add up to 5 steps"),
        ({"states": np.zeros((200, 3))}, "it has observations states [3]"),
        ({"states": np.full(200, np.nan)}, "NaN or infinity"),
        ({"actions": np.full(200, 2)}, "the discrete action 2"),
        ({"actions": np.array([{}] * 200)}, "not an .npz file of plain arrays"),
        ({"images": np.zeros((200, 4, 4))}, "should be uint8"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(refused, changes, message):
    Path("all").mkdir()
    npz("all/good.npz"), npz("all/odd.npz", **changes)
    error = refused(*probe("Signal"), *CLONE, "algo.demos=all")
    assert "odd.npz" in error
    assert message in error


def test_the_answer_to_an_observation_is_in_the_next_record():
    records = [entry(1), entry(2, ([0.1], [1])), entry(3, ([0.2], [2]), done=True)]
    records += [entry(4), entry(5, ([0.4], [0]))]
    recording = read_demo(Path(write_demo("a.demo", records)), Dialect())
    assert recording.observations["obs_0"][:, 0].tolist() == [1, 2, 4]
    assert recording.actions == approx(np.array([[0.1, 1], [0.2, 2], [0.4, 0]]))
    assert recording.lengths.tolist() == [2, 1]


def test_masked_actions_are_skipped_and_an_unclosed_file_is_recovered(cli):
    cheat = [entry([51, 0], action_mask=[False, False, True]), entry([0, 0], ([0], [2]), done=True)]
    write_demo("all/closed.demo", signal_records(10) + cheat * 3)
    write_demo("all/empty.demo", [])
    Path("all/crashed.demo").write_bytes(demo_bytes(signal_records(6), is_closed=False)[:-3])
    Path("all/closed.demo.meta").write_text("guid: 1")
    _, _, warnings = cli(*OFFLINE, "algo.demos=all", "hydra.run.dir=run")
    summary = read_summary("run")
    assert (summary["demo_pairs"], summary["demo_pairs_masked"]) == (13 + 5, 3)
    assert read_metrics("run")[-1]["loss/policy"] < 2  # a forbidden action would cost 1e9
    assert all(
        text in warnings for text in ("crashed.demo was never closed", "empty.demo is empty")
    )


def test_a_recording_with_other_shapes_is_named(refused):
    write_demo("all/a.demo", signal_records(3))
    write_demo("all/b.demo", [entry([1, 2, 3]), entry([1, 2, 3])])
    assert "b.demo does not fit: it has observations obs_0 [3]" in refused(
        *OFFLINE, "algo.demos=all"
    )


@pytest.mark.slow
@needs_samples
def test_each_real_recording_gives_its_pairs_or_is_refused(refused):
    expected = json.loads((SAMPLES / "demos/expected.json").read_text())
    for path in (SAMPLES / "demos").glob("*.demo"):
        words = [*OFFLINE, f"algo.demos={path}", "max_env_step=1", "algo.collect.n_sample=16"]
        if pairs := expected[path.name].get("non_done_records_with_successor"):
            assert train(words).summary["demo_pairs"] == pairs
        else:
            assert "is empty" in refused(*words)


@needs_samples
def test_in_a_real_recording_each_action_explains_the_tilt_that_follows():
    recording = read_demo(SAMPLES / "demos/3dball_22_episodes.demo", Dialect())
    steps = recording.lengths[0]
    change = np.diff(recording.observations["obs_0"][:steps, 0])
    assert np.corrcoef(change, recording.actions[: steps - 1, 0])[0, 1] > 0.9


@pytest.mark.slow
def test_from_a_demo_through_offline_to_fine_tuning_in_unity(cli):
    write_demo("ball.demo", signal_records(200))
    clone = train(OFFLINE, "algo.demos=ball.demo")
    words = [
        *QUICK,
        Build("signal").word,
        f"init_from={clone.path}",
        "model.critic_head_layer_num=1",
    ]
    assert cli(*words, "hydra.run.dir=run")[0] == 0
    assert read_metrics("run")[0]["episode/score_mean"] > 0.9  # an untrained policy gets 0.5
    assert Path("run/policy.onnx").is_file()


def test_weights_that_do_not_fit_are_refused_by_name_and_shape(refused):
    words = [*probe("Signal"), f"init_from={train(OFFLINE, npz()).path}"]
    message = refused(*words, "model.encoder_hidden_size_list=[64,32]")
    assert "actor_body.3.weight: saved [64, 64], needed [32, 64]" in message
    assert "That run had model.activation=tanh" in refused(*words, "model.activation=relu")


def test_fine_tuning_warns_when_the_clones_actions_get_rescaled(cli):
    clone = train(OFFLINE, npz(actions=0.5 * SIGNS), "max_env_step=1")
    assert "are rescaled" in cli(*probe("Aim"), *BRIEF, f"init_from={clone.path}")[2]


def test_a_recording_is_in_the_envs_units_and_carries_its_spaces(cli):
    teacher = train(probe("Everything"), BRIEF, "algo.learn.learning_rate=0.01")
    assert (
        cli("record", teacher.path, "--trust", "env.n_evaluator_episode=7", "--out", "d.npz")[0]
        == 0
    )
    with np.load("d.npz") as file:
        assert (file["traj_lengths"].tolist(), file["images"].shape) == ([3] * 7, (21, 4, 3, 3))
        assert set(file["actions"][:, 2]) <= {5, 6, 7}
    for env in (probe("Everything"), ["env=offline"]):
        clone = train(env, CLONE, "algo.demos=d.npz", "algo.held_out=0", "max_env_step=1")
    seen = gymnasium.make("probes:Everything-v0").reset(seed=0)[0]
    assert gymnasium.make("probes:Everything-v0").action_space.contains(
        load_policy(clone).act(seen)
    )


@pytest.mark.slow
def test_the_chunks_recipe_runs_from_recording_to_fine_tuning(cli):
    teacher = train(BRIEF, SHORT_RACE)
    assert cli("record", teacher.path, "env.n_evaluator_episode=8", "--out", "d.npz")[0] == 0
    words = ["experiment=gaussian_chunks", *BRIEF, *SHORT_RACE]
    clone = train(words, "algo=bc", "algo.demos=d.npz")
    assert clone.summary["demo_pairs"] == 8 * 20
    tuned = train(words, f"init_from={clone.path}", "max_env_step=400")
    assert [row["train/gradient_steps"] > 0 for row in read_metrics(tuned)][:5] == [False] * 4 + [
        True
    ]


def test_cloning_resumes_exactly(cli):
    words = [*OFFLINE, npz(), "algo.collect.n_sample=150"]
    train(words, "max_env_step=300", run_dir="run")
    assert cli("resume", "run", "max_env_step=600")[0] == 0
    assert (
        read_summary("run")["weights_sha256"]
        == train(words, "max_env_step=600").summary["weights_sha256"]
    )


def test_a_clone_is_not_resumed_on_other_demonstrations(refused):
    train(OFFLINE, npz(), "max_env_step=1", run_dir="run")
    npz(actions=1 - PERFECT["Signal"])
    assert "demonstrations have changed" in refused("resume", "run", "max_env_step=9999")
    assert read_summary("run")["status"] == "finished"
