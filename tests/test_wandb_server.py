"""Reading runs and policies back from W&B, with the real SDK and a stand-in server."""

import json
import re
import shutil
import weakref
from pathlib import Path

import pytest
import torch
import wandb
from helpers import BRIEF, read_metrics, read_summary
from wandb_server import StoredRun, serving, variables_for

from rl_pipeline import load_metrics, load_policy, load_results, train
from rl_pipeline.runs.mirrors import wandb_server
from rl_pipeline.runs.mirrors.wandb_record import RECORD, rows_in

pytestmark = pytest.mark.slow

SHORT = ["env=cartpole", *BRIEF, "max_env_step=256", "env.max_episode_steps=30"]
GROUP = "wandb:team/rl_pipeline/rates"


def log_in(patch, server, home):
    patch.delenv("WANDB_MODE")
    for name, value in variables_for(server, home).items():
        patch.setenv(name, value)
    patch.setattr(wandb_server, "user_cache_path", lambda name: home / "cache")


@pytest.fixture(scope="module")
def uploaded(tmp_path_factory):
    """Six runs in one group, of which the first keeps its policy."""
    folder = tmp_path_factory.mktemp("uploaded")
    with serving() as server, pytest.MonkeyPatch.context() as patch:
        log_in(patch, server, folder / "home")
        for job in (5, 0, 3, 1, 4, 2):  # as a sweep's jobs may start in any order
            rate = 1e-2 if job < 3 else 0
            words = [
                f"algo.learn.learning_rate={rate}",
                f"seed={job % 3}",
                "wandb.group=rates",
                "reward.weights.step=-0.1",
                "reward.weights.action_change=0.1",
            ]
            more = ["log.film=true", f"wandb.artifact={job == 0}"]
            train(SHORT, words, more, run_dir=folder / "rates" / str(job))
        assert not server.errors
        patch.undo()
        server.folder = folder / "rates"
        yield server


@pytest.fixture
def server(uploaded, monkeypatch, tmp_path):
    log_in(monkeypatch, uploaded, tmp_path / "home")
    runs = dict(uploaded.runs)
    uploaded.calls.clear()
    yield uploaded
    uploaded.runs = runs


def id_of(folder):
    return json.loads(Path(folder, "run.json").read_text())["id"]


def without_locations(printed):
    comparison = json.loads(printed)
    for group in comparison["groups"]:
        group["runs"] = len(group["runs"])
    return comparison


@pytest.mark.long
def test_compare_from_the_server_equals_compare_on_the_folders(cli, server, monkeypatch):
    monkeypatch.setattr(wandb_server, "ROWS_A_PAGE", 2)
    server.failures = {"Runs": [503]}
    status, remote, errors = cli("compare", GROUP, "--json", "--out", "remote/report")
    assert status == 0, errors
    local = cli("compare", server.folder, "--json", "--out", "local/report")[1]

    assert without_locations(remote) == without_locations(local)
    assert [len(group["scores"]) for group in json.loads(remote)["groups"]] == [3, 3]
    assert server.calls["Runs"] == 3  # two pages, and one of them twice
    assert server.calls["HistoryPage"] >= 12
    for name in ("results.csv", "report.html"):
        assert Path("remote/report", name).read_bytes() == Path("local/report", name).read_bytes()
    assert "data:image/gif" in Path("remote/report/report.html").read_text("utf-8")


def test_tidy_rows_come_from_the_server_too_and_other_runs_are_left_out(server, capsys):
    server.runs["theirs"] = StoredRun("theirs", "rl_pipeline", config='{"lr": {"value": 1}}')
    server.runs["table"] = StoredRun("table", "rl_pipeline", "rates", job_type="comparison")

    def rows(load, source):
        return [
            {k: v for k, v in row.items() if k != "run" and v is not None} for row in load(source)
        ]

    assert rows(load_results, "wandb:team/rl_pipeline") == rows(load_results, server.folder)
    assert "1 runs in wandb:team/rl_pipeline are not rl_pipeline's" in capsys.readouterr().err
    assert rows(load_metrics, GROUP) == rows(load_metrics, server.folder)


def test_runs_that_an_earlier_version_logged_are_ranked(server):
    for name, run in server.runs.items():
        config, summary = json.loads(run.config), json.loads(run.summary)
        del config[RECORD], summary[RECORD]
        older = {"config": json.dumps(config), "summary": json.dumps(summary)}
        server.runs[name] = StoredRun(**vars(run) | older)
    scores = [
        {(r["setting"], r["seed"]): r["score"] for r in load_results(each)}
        for each in (GROUP, server.folder)
    ]
    assert scores[0] == scores[1]


def test_after_a_crash_the_server_gives_the_rows_that_were_made_again(cli, server):
    train(SHORT, "wandb.project=crashes", run_dir="run")
    for lost in ("summary.json", "checkpoints/best.pt", "checkpoints/latest.pt"):
        Path("run", lost).unlink()
    for later in sorted(Path("run/checkpoints").iterdir())[1:]:
        later.unlink()
    assert cli("resume", "run")[0] == 0

    history = [(row["env_steps"], row["_step"]) for row in server.runs[id_of("run")].rows]
    assert history[3:] == [(256, 256), (192, 257), (256, 258)]
    rows = load_metrics("wandb:team/crashes")
    assert [row["time/elapsed"] for row in rows] == [r["time/elapsed"] for r in read_metrics("run")]


def test_the_users_logs_reach_the_run_even_from_a_worker_and_leave_our_rows_alone(server):
    env = {"env_id": "logging_env:Chatty", "manager": "subprocess", "evaluator_env_num": 0}
    words = ["env.collector_env_num=1", "max_env_step=128", "wandb.project=chat"]
    train(
        BRIEF, {"env": env}, words, run_dir="run", callbacks=lambda _: wandb.log({"env_steps": 1})
    )
    counts = [row["count"] for row in server.runs[id_of("run")].rows if "count" in row]
    assert counts[:64] == ([1, 2, 3] * 22)[:64]
    assert [row["env_steps"] for row in load_metrics("wandb:team/chat")] == [64, 128]


def test_no_scan_is_dropped_before_wandb_has_been_told_to_exit(server, monkeypatch):
    scans = weakref.WeakSet()
    scan_history = wandb_server._history
    teardown = wandb.teardown
    alive = []

    def watched(run):
        scans.add(scan := scan_history(run))
        return scan

    monkeypatch.setattr(wandb_server, "_history", watched)
    monkeypatch.setattr(wandb, "teardown", lambda: (alive.append(len(scans)), teardown()))
    load_results(GROUP)
    assert alive == [6]


def test_history_is_read_as_the_lines_of_the_metrics_file():
    def row(number, **more):
        return {"row": number, "time/elapsed": 1.0, "_step": 9, "film": {}, **more}

    users = {"env_steps": 5, "mine": 1, "time/elapsed": float("nan")}
    history = [row(0), users, row(1, a=1), row(2, a=2), row(1, a=3, b=None)]
    assert rows_in(history) == ([{"time/elapsed": 1.0}, {"time/elapsed": 1.0, "a": 3}], True)
    assert rows_in([row(0), row(2)])[1] is False


def test_an_artifact_is_evaluated_exported_loaded_and_started_from(cli, server):
    folder = server.folder / "0"
    artifact = f"wandb:team/rl_pipeline/best-policy-{id_of(folder)}"
    status, printed, errors = cli("evaluate", artifact, "--json")
    assert status == 0, errors
    assert json.loads(printed) == read_summary(folder)["eval"]

    assert cli("export", f"{artifact}:v0")[0] == 0
    assert Path("policy.onnx").is_file()
    observations = [[0.1, 0, -0.1, 0.2]]
    values = [load_policy(each).act_batch(observations).values for each in (artifact, folder)]
    assert values[0] == values[1]

    words = [*SHORT, "max_env_step=64", "algo.learn.learning_rate=0", "wandb.mode=disabled"]
    started = [train(words, {"init_from": each}) for each in (artifact, folder)]
    assert started[0].summary["weights_sha256"] == started[1].summary["weights_sha256"]


def test_an_artifact_is_trusted_no_more_than_a_folder(refused, cli, server):
    shutil.copy(server.folder / "0/checkpoints/best.pt", "best.pt")
    content = torch.load("best.pt", weights_only=True)
    content["config"]["env"]["wrappers"] = [{"_target_": "gym_envs.Doubled"}]
    torch.save(content, "best.pt")
    server.add_artifact("theirs", "policy", {"best.pt": Path("best.pt").read_bytes()})
    message = refused("evaluate", "wandb:team/theirs/policy")
    assert "gym_envs.Doubled" in message
    assert "--trust" in message
    assert cli("evaluate", "wandb:team/theirs/policy", "--trust")[0] == 0


def test_what_the_server_lacks_or_should_not_give_is_refused(refused, server):
    server.add_artifact("theirs", "code", {"best.pt": b"1", "model.py": b"2"})
    server.add_artifact("theirs", "link", {"best.pt": b"1"}, references=["best.pt"])
    for words, message in [
        (("compare", "wandb:team"), "write wandb:ENTITY/PROJECT"),
        (("compare", "wandb:team/absent"), "Could not find project absent"),
        (("compare", "wandb:team/rl_pipeline/absent"), "There are no runs in wandb:"),
        (("evaluate", "wandb:team/rl_pipeline"), "ENTITY/PROJECT/ARTIFACT"),
        (("evaluate", "wandb:team/theirs/absent"), "Cannot read .* from W&B: .*not found"),
        (("export", "wandb:team/theirs/code"), "checkpoints, and only those"),
        (("export", "wandb:team/theirs/link"), "checkpoints, and only those"),
    ]:
        assert re.search(message, refused(*words))
    server.failures = {"Runs": [401]}
    assert "from W&B" in refused("compare", GROUP)


def test_with_no_login_it_says_so(refused, server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert "wandb login" in refused("compare", GROUP)


@pytest.mark.long
def test_competitive_runs_play_each_other_from_their_artifacts(cli, server):
    game = ["env=pettingzoo", "env.env_id=zoo_games:Higher", "self_play=true", *BRIEF]
    for seed in (0, 1):
        words = [f"seed={seed}", "wandb.project=duel", "wandb.artifact=true"]
        train(game, words, run_dir=f"duel/{seed}")
    remote, local = (
        json.loads(cli("compare", source, "--json", "--trust", "--games=8")[1])
        for source in ("wandb:team/duel", "duel")
    )
    assert remote["tasks"][0]["pairs"]
    assert remote["groups"][0]["scores"] == local["groups"][0]["scores"]
