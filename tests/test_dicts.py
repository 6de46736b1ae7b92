"""Settings given as dicts, among overrides."""

from pathlib import Path

import pytest
import torch
from helpers import BRIEF, compose, write
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from rl_pipeline import UserError, train
from rl_pipeline.config.schedules import Schedule

RATE = "algo.learn.learning_rate"


class Mine:
    """A class of the user's own."""


def kwargs_of(*settings):
    return compose("env=cartpole", *settings).env.arguments()["kwargs"]


def test_only_the_choice_of_an_option_passes_through_hydras_grammar(monkeypatch):
    parsed = []
    parse = OverridesParser.parse_rule

    def spy(parser, text, rule):
        parsed.append(text)
        return parse(parser, text, rule)

    monkeypatch.setattr(OverridesParser, "parse_rule", spy)
    config = compose({"env": "pendulum", "seed": 4321, "env.kwargs": {"3DBall": (1, 2)}})
    assert (config.env.env_id, config.seed) == ("Pendulum-v1", 4321)
    assert {text.partition("=")[2].strip("'") for text in parsed} == {"pendulum"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ([f"{RATE}=1", {RATE: 2}], 2),
        ([{RATE: 2}, f"{RATE}=1"], 1),
        ([{RATE: 2}, f"{RATE}=1", {"algo": {"learn.learning_rate": 3}}], 3),
        ([{RATE: 2}, f"{RATE}.start=4"], Schedule(start=4)),
        ([{RATE: {"start": 4, "end": 1}}, f"{RATE}={{start:5}}"], Schedule(start=5)),
        ([f"{RATE}={{start:5,end:2}}", {RATE: {"start": 4}}], Schedule(start=4, end=2)),
        ([{RATE: 2}, "algo=a2c"], 2),
    ],
)
def test_the_later_setting_wins_whichever_kind_it_is(settings, rate):
    assert compose(*settings).algo.learn.learning_rate == rate


def test_a_later_override_can_edit_or_remove_what_a_dict_gave():
    given = {"env.kwargs": {"sizes": [1, 2], "3d": {"a": 1}, "gone": 1}}
    later = ["env.kwargs.sizes.1=5", "env.kwargs.3d.b=(2,3)", "~env.kwargs.gone"]
    assert kwargs_of(given, *later) == {"sizes": [1, 5], "3d": {"a": 1, "b": (2, 3)}}


def test_interpolations_lead_to_a_dicts_values_and_from_them():
    given = {"seed": 7, "env.kwargs": {"steps": "${max_env_step}", "text": r"\${seed}"}}
    kwargs = kwargs_of("env.kwargs.seed=${seed}", given, "max_env_step=9")
    assert kwargs == {"seed": 7, "steps": 9, "text": "${seed}"}


def test_a_dictconfig_is_resolved_within_itself():
    given = OmegaConf.create({"seed": 3, "env": {"kwargs": {"seed": "${seed}"}}})
    assert kwargs_of(given, "seed=4") == {"seed": 3}


def test_classes_tensors_and_numbers_become_what_their_keys_hold():
    model = {"encoder": Mine, "encoder_hidden_size_list": torch.tensor([3, 4])}
    config = compose({"model": model, "exp_name": True, "wandb.tags": (1.5, "a")})
    assert config.model.encoder.target == "test_dicts.Mine"
    assert config.model.encoder_hidden_size_list == [3, 4]
    assert (config.exp_name, config.wandb.tags) == ("true", ["1.5", "a"])


def test_a_dict_implies_options_and_chooses_them_from_any_folder():
    assert compose({"env": {"env_id": "ALE/Pong-v5"}}).env.target == "rl_pipeline.AtariEnv"
    write("mine/extra/one.yaml", "# @package _global_\nseed: 41")
    assert compose({"+extra": "one"}, config_dir=Path("mine")).seed == 41
    write("far/env/game.yaml", "defaults: [gym]\nenv_id: Acrobot-v1")
    given = {"hydra.searchpath": [f"file://{Path('far').absolute()}"], "env": "game"}
    assert compose(given).env.env_id == "Acrobot-v1"


def test_a_dict_can_cause_a_clash_and_settle_one():
    file = write("dense, é.yaml", "reward: {weights: {progress: 2}}")
    chosen = {"experiment": file, "reward": "race_sparse"}
    with pytest.raises(UserError, match="would be undone"):
        compose(chosen)
    assert compose(chosen, {"reward.weights.progress": 0}).reward.weights["progress"] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([{"sede": 1}], "Did you mean seed"),
        ([{"": 1}], "cannot have the key ''"),
        ([{"seed": b"1"}], "cannot hold b'1'"),
        ([{"seed": "${nowhere}"}], "nowhere"),
        ([{"hydra": {"job": {"chdri": True}}}], "chdri"),
        ([{"model.encoder_hidden_size_list.9": 1}], "9 is not a place in a list"),
        ([{"seed": 1}, "~nothing"], "Cannot remove nothing"),
        ([{"seed": 1}, "seed=1,2"], "seed=1,2"),
    ],
)
def test_a_mistake_in_or_after_a_dict_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        compose(*settings)


def test_run_dir_wins_and_may_hold_any_characters():
    name = "it's é, [a] {b} (c)=1 $d"
    run = train("env=cartpole", BRIEF, "hydra.run.dir=other", run_dir=name + "/${seed}")
    assert run.path == Path(name, "0").absolute()
    assert (run.path / "summary.json").is_file()


@pytest.mark.parametrize("index", [1, "1"])
def test_a_dict_can_set_one_item_of_a_list(index):
    config = compose("env=cartpole", {"model": {"encoder_hidden_size_list": {index: 3}}})
    assert config.model.encoder_hidden_size_list == [64, 3]
