"""The keys of format 2, and the upgrade from format 1. test_stored_runs.py resumes those runs."""

import io

import pytest
import torch
from helpers import BRIEF, REPOSITORY, SHORT_RACE, probe, read_summary

from rl_pipeline import train
from rl_pipeline.runs.upgrade import upgrade_format_1

STORED = REPOSITORY / "tests/data/project_v1/runs"
NAMES = sorted(path.parents[1].name for path in STORED.glob("*/checkpoints/latest.pt"))
EVERY_VIEW = ["env.features={chart:true}", "env.frame_stack=2", "env.horizon_steps=2"]


class WithBuffers(torch.nn.Module):
    output_size = 4

    def __init__(self, shapes):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4))

    def forward(self, parts):
        return self.layers(parts["observation"])


def stored(name):
    return torch.load(STORED / name / "checkpoints/latest.pt")


def written(*words):
    return torch.load(train(BRIEF, *words).path / "checkpoints/latest.pt")


def as_bytes(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def keys_of(content):
    """Of the file and of its one policy, as far down as they are the same for every run."""
    policy = content["policies"]["default"]
    return {
        "file": sorted(content),
        "policy": sorted(policy),
        "counters": sorted(policy["counters"]),
        "best": sorted(policy["best"]),
    }


KEYS = {
    "file": [
        *("code_folders", "config", "curriculum", "env", "format_version", "inputs", "policies"),
        *("random_state", "records", "wall_seconds"),
    ],
    "policy": ["algorithm", "best", "counters", "episodes", "source", "spec", "weights"],
    "counters": [
        *("env_steps", "is_done", "last_fraction", "last_iteration_steps", "max_env_step"),
        *("schedule_start_fraction", "schedule_start_steps", "stop_value", "training_seconds"),
        "updates",
    ],
    "best": ["evaluation", "lessons_left", "recent_episodes"],
}


@pytest.mark.slow
def test_the_keys_are_the_same_whatever_lies_between_the_env_and_the_policy():
    """Stored runs have these keys, so a change to them needs a new format and an upgrade."""
    plain = written(SHORT_RACE, "model=mlp")
    full = written(SHORT_RACE, "model=mlp", EVERY_VIEW, "model.memory_size=4")
    assert plain["format_version"] == 2
    assert keys_of(plain) == keys_of(full) == KEYS
    assert plain["env"].keys() == full["env"].keys()
    for content in (plain, full):
        episodes = content["policies"]["default"]["episodes"]
        assert sorted(episodes) == ["controller", "reward", "rollout"]
        held = ["chunks", "features", "frame_stack", "memory", "waiting"]
        assert sorted(episodes["controller"]) == held


def test_each_optimizers_state_goes_by_the_names_of_its_weights():
    policy = written(probe("Aim"), "algo.learn.critic_learning_rate=1e-3")["policies"]["default"]
    actor = policy["algorithm"]["optimizer"]["squares"]
    critic = policy["algorithm"]["critic_optimizer"]["squares"]
    assert {name.split(".")[0] for name in actor} == {"log_std", "actor_body", "actor_head"}
    assert {name.split(".")[0] for name in critic} == {"critic_body", "critic_head"}
    for name, squares in (actor | critic).items():
        assert squares.shape == policy["weights"][name].shape


def test_a_later_format_is_refused_with_advice(refused):
    torch.save(stored("a2c") | {"format_version": 3}, "later.pt")
    assert "reads up to 2. Upgrade" in refused("evaluate", "later.pt")


@pytest.mark.parametrize("name", NAMES)
def test_an_upgrade_gives_the_keys_of_format_2_and_leaves_its_input_alone(name):
    old = stored(name)
    before = as_bytes(old)
    new = upgrade_format_1(old)
    assert as_bytes(old) == before
    assert keys_of(new) == KEYS
    policy = new["policies"]["default"]
    momenta = policy["algorithm"]["optimizer"]["momenta"]
    assert len(momenta) == len(old["trainer"]["algorithm"]["optimizer"]["momenta"]) > 0
    for weight, momentum in momenta.items():
        assert momentum.shape == policy["weights"][weight].shape


def test_a_users_own_state_is_kept_and_ours_is_found_inside_it():
    old = stored("gymnasium")
    ours = old["trainer"]["algorithm"]
    old["trainer"]["algorithm"] = {"ppo": ours, "optimizer": {"state": [1, 2]}, "visits": 7}
    state = upgrade_format_1(old)["policies"]["default"]["algorithm"]
    assert (state["optimizer"], state["visits"]) == ({"state": [1, 2]}, 7)
    assert "critic_head.0.bias" in state["ppo"]["optimizer"]["momenta"]


def test_where_a_users_module_has_buffers_the_optimizers_state_keeps_its_order(cli):
    """Format 1 does not say which of the tensors were trained, so their names cannot be told."""
    words = [*probe("Aim"), *BRIEF, "model.encoder={_target_:test_checkpoint_format.WithBuffers}"]
    for folder in ("named", "by_position"):
        train(words, run_dir=folder)

    old = stored("gymnasium")
    content = torch.load("by_position/checkpoints/latest.pt")
    policy = content["policies"]["default"]
    optimizer = policy["algorithm"]["optimizer"]
    as_lists = {key: list(optimizer[key].values()) for key in ("momenta", "squares")}
    old["policy"] = policy["weights"]
    old["trainer"]["algorithm"]["optimizer"] = optimizer | as_lists
    upgraded = upgrade_format_1(old)["policies"]["default"]["algorithm"]["optimizer"]
    assert list(upgraded["momenta"]) == list(range(len(optimizer["momenta"])))

    policy["algorithm"]["optimizer"] = upgraded
    for name in ("latest", "best"):
        torch.save(content, f"by_position/checkpoints/{name}.pt")
    for folder in ("named", "by_position"):
        assert cli("resume", folder, "--trust", "max_env_step=128")[0] == 0
    assert read_summary("named")["weights_sha256"] == read_summary("by_position")["weights_sha256"]
