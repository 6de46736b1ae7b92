"""The keys under `hydra` take effect, or say that they do not."""

import os
from pathlib import Path

import probes
import pytest
import yaml
from helpers import BRIEF, compose, read_summary, registered, run_program, write
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback

from rl_pipeline import train
from rl_pipeline.cli.hydra.resolving import current_job
from rl_pipeline.runs.folder import RunFolder

events = []
LISTENER = "+hydra.callbacks.mine._target_=test_hydra_settings.Listener"
NAMED_ENV = """
import gymnasium, probes
gymnasium.register("Named-v0", lambda **kwargs: probes.Signal())
"""


class Listener(Callback):
    """A callback that notes what it hears."""

    def on_run_start(self, config, **more):
        events.append("run start")

    def on_job_start(self, config, **more):
        events.append(("job start", Path(config.hydra.runtime.output_dir).is_dir()))

    def on_job_end(self, config, job_return, **more):
        is_completed = job_return.status.name == "COMPLETED"
        events.append(("job end", job_return.return_value if is_completed else "failed"))

    def on_run_end(self, config, **more):
        events.append("run end")


@pytest.fixture(params=["command line", "python"])
def start(request, cli):
    """Trains one run into the folder `run`, by each of the two ways in."""

    def run(*words):
        if request.param == "python":
            train(BRIEF, words, run_dir="run")
        else:
            assert cli(*BRIEF, *words, "hydra.run.dir=run")[0] == 0

    return run


def test_a_run_gets_the_folder_and_variables_that_hydra_job_asks_for(start, monkeypatch, tmp_path):
    seen = []

    class Looking(probes.Signal):
        def __init__(self, color, home):
            job = HydraConfig.get().job.name
            seen.append((Path.cwd(), os.environ["COLOR"], os.environ["KEPT"], color, home, job))

    monkeypatch.setenv("KEPT", "yes")
    start(
        *registered(Looking),
        *("hydra.job.chdir=true", "+hydra.job.env_set.COLOR=red", "hydra.job.env_copy=[KEPT]"),
        *("env.kwargs.color=${oc.env:COLOR,none}", "env.kwargs.home=${hydra:runtime.cwd}"),
    )
    assert set(seen) == {(tmp_path / "run", "red", "yes", "red", str(tmp_path), "rl_pipeline")}
    assert read_summary("run")["status"] == "finished"
    assert Path.cwd() == tmp_path
    assert "COLOR" not in os.environ
    assert not HydraConfig.initialized()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:(?s).*execution_whitelist")  # Hydra 1.4's, for any callback
def test_callbacks_hear_of_a_run_and_hydras_files_are_saved(start):
    events.clear()
    start("env=cartpole", "seed=5", LISTENER, "hydra.output_subdir=.hydra")
    score = read_summary("run")["eval"]["score_mean"]
    assert events == ["run start", ("job start", True), ("job end", score), "run end"]
    saved = {path.stem: yaml.safe_load(path.read_text()) for path in Path("run/.hydra").iterdir()}
    assert saved["config"]["seed"] == 5
    assert saved["hydra"]["hydra"]["runtime"]["choices"]["env"] == "cartpole"
    assert "env=cartpole" in saved["overrides"]


@pytest.mark.filterwarnings("ignore:(?s).*execution_whitelist")
def test_a_run_that_cannot_start_tells_its_callbacks_and_leaves_no_folder(refused, tmp_path):
    events.clear()
    refused("env=cartpole", "model=gaussian", LISTENER, "hydra.job.chdir=true", "hydra.run.dir=run")
    assert events[-2:] == [("job end", "failed"), "run end"]
    assert Path.cwd() == tmp_path
    assert not Path("run").exists()


def test_the_hydra_resolver_knows_the_runs_folder():
    words = ["hydra.run.dir=${hydra:job.name}", "env.kwargs.out=${hydra:runtime.output_dir}"]
    assert compose("env=cartpole", *words).env.kwargs == {"out": str(Path.cwd() / "rl_pipeline")}


@pytest.mark.filterwarnings("ignore:(?s).*version_base")
def test_within_a_hydra_app_the_resolver_means_that_apps_job(tmp_path):
    with initialize_config_dir(str(tmp_path), job_name="theirs", version_base="1.3"):
        theirs = hydra_compose(return_hydra_config=True)
        with current_job(theirs):
            assert compose({"exp_name": "${hydra:job.name}"}).exp_name == "theirs"


def test_a_planned_job_cannot_ask_hydra_for_what_is_not_known_yet(refused):
    assert "HydraConfig was not set" in refused("-m", "seed=0,1", "exp_name=${hydra:job.num}")


def test_a_setting_that_a_single_run_does_not_use_gets_a_warning(capsys):
    train("env=cartpole", BRIEF, {"hydra": {"verbose": True, "mode": "MULTIRUN"}})
    warnings = capsys.readouterr().err
    assert "hydra.verbose has no effect" in warnings
    assert "hydra.mode=MULTIRUN has no effect" in warnings


@pytest.mark.slow
def test_an_experiment_can_ask_for_a_sweep_and_is_told_what_its_jobs_do_not_use(cli):
    write("e.yaml", "env: cartpole\nhydra: {mode: MULTIRUN, job: {chdir: true}}")
    status, _, warnings = cli("experiment=e.yaml", *BRIEF, "hydra.sweep.dir=s")
    assert status == 0
    assert read_summary("s/0")["status"] == "finished"
    assert "hydra.job.chdir has no effect" in warnings


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
@pytest.mark.long
def test_hydras_own_sweeper_runs_jobs_with_any_launcher(launcher):
    if launcher != "basic" and os.name == "nt":
        pytest.skip("submitit needs POSIX")
    write("named.py", NAMED_ENV)
    words = ["-m", "hydra/sweeper=basic", f"hydra/launcher={launcher}", "hydra.sweep.dir=s"]
    result = run_program(*words, *BRIEF, "env.env_id=named:Named-v0", "env.kwargs.3d=1,2")
    assert result.returncode == 0, result.stderr
    for number in (0, 1):
        run = RunFolder(Path(f"s/{number}"))
        assert run.read_config()["env"]["kwargs"] == {"3d": number + 1}
        assert run.read_summary()["status"] == "finished"
        assert yaml.safe_load(run.origin.read_text())["sweep"] == "s"
