"""The verdict, and `compare` on run folders with made-up scores."""

import csv
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import compose
from pytest import approx  # noqa: PT013
from scipy import stats

from rl_pipeline.config.nested import merge, nest
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.sweeps.statistics import (
    Contender,
    interquartile_mean,
    judge,
    t_interval,
    welch_p_values,
)

RATE = "algo.learn.learning_rate"


def winners(groups, seeds, lead=0.0):
    scores = np.random.default_rng(groups * seeds).normal(size=(10_000, groups, seeds))
    scores[:, 0] += lead
    return [judge([Contender("", each) for each in trial]).winner for trial in scores.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 8])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_with_no_true_difference_a_winner_is_rare(groups, seeds):
    assert winners(groups, seeds).count(None) >= 9500


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 8])
def test_a_clear_lead_is_found(groups):
    assert winners(groups, seeds=5, lead=3.5).count(0) >= 9000


def test_the_statistics_of_known_samples():
    one = [1.0, 4, 2, 8]
    other = [3.0, 9, 9.5, 12, 7, 30, 1, 2, 3, 5, 6]
    rivals = [other, [20.0, 21]]
    expected = [stats.ttest_ind(one, rival, equal_var=False).pvalue for rival in rivals]
    assert welch_p_values(one, rivals) == approx(expected)
    assert t_interval(one) == approx((3.75 - 4.9259, 3.75 + 4.9259), abs=1e-3)
    assert interquartile_mean(one) is None
    assert interquartile_mean(other) == approx((3 + 3 + 5 + 6 + 7 + 9 + 9.5) / 7)


@pytest.mark.filterwarnings("error")
def test_scores_with_no_variance():
    same, lower, varied = welch_p_values([500] * 3, [[500] * 4, [499] * 2, [1, 2, 3]])
    assert (same, lower) == (1, 0)
    assert 0 < varied < 1e-4
    assert t_interval([500] * 3) == (500, 500)
    assert t_interval([0.1] * 3) == approx((0.1, 0.1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("score", [0.1, 0.7, 1 / 3, -199.9])
def test_rounding_makes_no_winner_of_equal_scores(score):
    for seeds, rival_seeds in product(range(3, 13), repeat=2):
        contenders = [Contender("a", [score] * seeds), Contender("b", [score] * rival_seeds)]
        assert judge(contenders).winner is None


def test_a_sweep_starts_without_importing_scipy_stats():
    modules = "rl_pipeline.cli.hydra.multirun, rl_pipeline.sweeps.running"
    code = f"import sys, {modules}; sys.exit('scipy.stats' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("leader", "rival", "reason"),
    [
        (([9, 9.1],), [1, 1.1, 1.2], "only 2 of the 3 seeds"),
        (([9, 9.1, 9.2], 1), [1, 1.1, 1.2], "1 of its seeds diverged"),
        (([9, 9.1, 9.2],), [1], "b has too few scores"),
        (([500, 500, 500],), [500, 500, 500], "could be luck"),
    ],
)
def test_why_there_is_no_winner(leader, rival, reason):
    verdict = judge([Contender("a", *leader), Contender("b", rival)])
    assert (verdict.winner, reason in verdict.reason) == (None, True)


@cache
def base_config():
    return compose("env=cartpole", f"{RATE}=1e-3").to_dict()


def made_up(path, seed, score, status="finished", **settings):
    config = base_config() | {"seed": seed}
    for key, value in settings.items():
        config = merge(config, nest(key, value))
    with (folder := RunFolder(Path(path))).locked():
        folder.begin(config, Origin())
    for tenth in range(1, 11):
        row = {"env_steps": 100 * tenth, "time/elapsed": 2.0 * tenth, "reward/env": 1}
        folder.append_metrics(row | {"eval/score_mean": (score or 0) * tenth / 10})
    if status:
        folder.write_summary({"status": status, "eval": {"score_mean": score}, "env_steps": 1000})


@pytest.fixture
def runs():
    for seed in range(3):
        made_up(f"runs/slow{seed}", seed, 10 + seed, exp_name=f"any {seed}")
        made_up(f"runs/fast{seed}", seed, 100 + seed, **{RATE: 0.01})


def compared(cli, *words):
    status, out, error = cli("compare", *words, "--json")
    assert status == 0, error
    return json.loads(out)


@pytest.mark.slow
def test_groups_are_ranked_and_show_only_what_differs(cli, runs):
    result = compared(cli, "runs", "--target", "50")
    fast, slow = result["groups"]
    assert (result["winner"], fast["settings"], slow["settings"]) == (0, {RATE: 0.01}, {RATE: 1e-3})
    assert (fast["seeds"], fast["scores"], fast["score"]) == ([0, 1, 2], [100, 101, 102], 101)
    assert fast["interval"] == approx([101 - 2.4841, 101 + 2.4841], abs=1e-3)
    assert (fast["steps_to_target"], fast["seconds_to_target"], slow["steps_to_target"]) == (
        500,
        10,
        None,
    )
    assert "Winner: learning_rate=0.01" in cli("compare", "runs")[1]


def test_each_seed_counts_once_and_runs_with_no_score_are_counted_apart(cli, runs):
    shutil.copytree("runs/slow0", "more/again")
    (
        made_up("more/a", 3, None, "failed"),
        made_up("more/b", 4, 99, "pruned"),
        made_up("more/c", 5, 99, None),
    )
    with Path("more/c/metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 11')  # as while it is being written
    made_up("more/d", 6, 1)
    Path("more/d/summary.json").write_text("{")
    result = compared(cli, "runs", "more", "runs/slow1")
    slow = result["groups"][1]
    assert [slow[key] for key in ("seeds", "failed", "pruned", "unfinished")] == [
        [0, 1, 2],
        1,
        1,
        1,
    ]
    assert all(
        text in str(result["notes"]) for text in ("1 runs repeat", "summary.json is damaged")
    )
    assert Path("comparison/report.html").is_file()


def test_tasks_are_ranked_apart_and_unequal_budgets_are_flagged(cli, runs):
    made_up("runs/long", 0, 5, max_env_step=7, **{"env.frame_stack": 2})
    made_up("runs/other", 0, 1000, **{"env.max_episode_steps": 1000})
    result = compared(cli, "runs")
    assert result["winner"] is None
    assert [group["score"] for group in result["groups"]] == [101, 11, 5, 1000]
    assert len({group["task"] for group in result["groups"]}) == len(result["tasks"]) == 2
    assert "budgets are unequal" in str(result["notes"])


def test_a_folder_with_no_runs_is_refused(refused):
    assert "There are no runs in" in refused("compare", ".")
    assert "There is no folder" in refused("compare", "nowhere")


HOSTILE = "=<script>document.title='x'</script>$\\frac{"


@pytest.fixture
def report(cli):
    for index, value in enumerate([HOSTILE, "plain"]):
        for seed in range(3):
            made_up(
                f"r/{index}{seed}",
                seed,
                seed - 9 * index,
                **{"model.encoder": {"_target_": "a.B", "text": value}},
            )
    assert cli("compare", "r")[::2] == (0, "")
    return Path("r/report.html")


def test_names_stay_text_in_the_page_and_in_the_csv(report):
    page = report.read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 3
    with Path("r/results.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["model.encoder.text"], second["score"]) == (f"'{HOSTILE}", "-8.0")


@pytest.mark.skipif("BROWSER_PATH" not in os.environ, reason="set BROWSER_PATH to a Chromium")
def test_the_report_in_a_real_browser(report):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=os.environ["BROWSER_PATH"]).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.absolute().as_uri())
        assert page.title() == "r: comparison"
        assert HOSTILE in page.inner_text("tr.won")
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        )
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
