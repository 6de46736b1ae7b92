"""Values and names reach the user's env as they were given."""

import json
import math
from pathlib import Path

import numpy as np
import probes
import pytest
from helpers import BRIEF, compose, registered, write

from rl_pipeline import UserError, train

GIVEN = {
    "prices": {1: 5.0, 2.5: 7, (0, 1): None, "1": "one", False: 0},
    "extras": {},
    "table": {"a.b": 1, "wall height": [], "null": {"été": ()}, "": 0},
    "goal": (3, (4, [5])),
    "limit": -math.inf,
    "words": ["None", "(3,4)", "1_1", "a,b", "C:\\new\\", "it's", "1.10", ""],
}


def recording_env():
    received = []

    class Recording(probes.Signal):
        def __init__(self, **kwargs):
            received.append(kwargs)

    return registered(Recording), received


def test_python_values_arrive_as_given_in_training_evaluation_and_a_resume(cli):
    env, received = recording_env()
    train(
        env,
        BRIEF,
        {"env": {"kwargs": GIVEN | {"grid": np.eye(2, dtype="i1"), "gap": math.nan}}},
        run_dir="run",
    )
    assert cli("evaluate", "run")[0] == cli("resume", "run", "max_env_step=65")[0] == 0
    train("experiment=run/config.yaml")
    for kwargs in received:
        assert math.isnan(kwargs.pop("gap"))
        grid = kwargs.pop("grid")
        assert (grid.dtype, grid.tolist()) == (np.int8, [[1, 0], [0, 1]])
        assert kwargs == GIVEN


def test_a_class_is_refused_rather_than_turned_into_its_name():
    with pytest.raises(UserError, match=r"env\.kwargs\.kinds cannot hold a class"):
        train("env=cartpole", {"env": {"kwargs": {"kinds": [dict]}}})


def test_our_own_keys_take_tuples_arrays_and_dotted_names():
    model = {"encoder_hidden_size_list": np.array([4, 5]), "log_std_bounds": (-1, 1)}
    run = train("env=cartpole", BRIEF, {"model": model, "algo": {"learn.batch_size": 7}})
    config = compose(f"experiment={run.path / 'config.yaml'}")
    assert (config.model.encoder_hidden_size_list, config.algo.learn.batch_size) == ([4, 5], 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("(3,4)", (3, 4)),
        ("(3,)", (3,)),
        ("[(1, 2),('a',None)]", [(1, 2), ("a", None)]),
        (
            "{1:(2,3),'a.b':x,wall height:2,'1':0}",
            {1: (2, 3), "a.b": "x", "wall height": 2, "1": 0},
        ),
        ("None", None),
        ("'None'", "None"),
        ("'(3,4)'", "(3,4)"),
        ("(new)", "(new)"),
        ("1_1", "1_1"),
        ("1000_000", 1_000_000),
        (r"{a\:b:1}", {"a:b": 1}),
        ("[a] b [c]", "[a] b [c]"),
    ],
)
def test_a_typed_value_is_what_it_looks_like(typed, meant):
    assert compose("env=cartpole", f"env.kwargs.x={typed}").env.arguments()["kwargs"] == {
        "x": meant
    }


def test_your_own_class_gets_its_values_too():
    words = ["env=custom", "env._target_=a.B", "env.size=(3,4)"]
    env = compose(*words, "env.features={_target_:a.C,span:(1,2)}").env
    assert (env.arguments(), env.features.arguments()) == ({"size": (3, 4)}, {"span": (1, 2)})


UNITY = ["env=unity", "env.executable=editor"]


def test_a_builds_arguments_stay_text():
    assert compose(*UNITY, "env.args=[-v,1.10,1e3,True]").env.args == ["-v", "1.10", "1e3", "True"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3DBall", "Striker?team=1", "wall height", "a.b", "7", "a/b@c"])
def test_any_name_can_be_typed(name):
    for words in ([f"env.parameters.{name}=2"], [f"env.parameters={{'{name}':2}}"]):
        assert compose(*UNITY, *words).env.parameters == {name: 2}
    env = compose(*UNITY, f"env.others.{name}=run", f"env.parameters.{name}.uniform=[1,2]").env
    assert env.others == {name: str(Path("run").absolute())}
    assert env.parameters[name].uniform == (1, 2)


def test_a_typed_name_replaces_the_same_one_from_a_file(cli):
    write("e.yaml", "defaults: [{override /env: unity}]\nenv: {parameters: {wall height: 1, b: 2}}")
    words = ["experiment=e.yaml", "env.executable=editor", "env.parameters.wall height=3"]
    assert compose(*words).env.parameters == {"wall height": 3, "b": 2}
    assert "wall height: 3" in cli(*words, "--cfg", "job")[1]


@pytest.mark.long
def test_a_sweep_keeps_names_and_values(cli):
    words = ["env.kwargs.3d=(1,2),(3,inf)", "env.kwargs.length=1", "hydra.sweep.dir=sweep"]
    cli("-m", "env.env_id=probes:Constant-v0", *BRIEF, *words, "hydra.sweeper.n_jobs=2")
    jobs = json.loads(Path("sweep/sweep.json").read_text())["jobs"]
    assert [job["label"] for job in jobs] == ["3d=(1, 2)", "3d=(3, inf)"]
    assert jobs[1]["config"]["env"]["kwargs"]["3d"] == ["!tuple", 3, math.inf]
