"""`check`, and the findings of ordinary runs. benchmarks/findings.py has the whole set of flaws."""

import json
import re
import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from flawed_envs import FLAWS, SOUND, Reach, env
from flawed_scenes import env_build
from helpers import BRIEF, NO_PICTURES, REPOSITORY, read_summary, registered, write

from rl_pipeline import train

# Few passes over each rollout, and no limit in time, so that a slow machine changes nothing.
LEAN = [*NO_PICTURES, "algo.learn.epoch_per_collect=3", "check.seconds=600", "threads=1"]
TO_A_STALL = "max_env_step=12_000 algo.collect.n_sample=512"
UNPAID = env("Reach", 2048, flaw="unpaid").split()


@pytest.fixture
def findings(cli):
    def check(*words):
        status, printed, _ = cli("check", "--json", *words)
        assert status == 0
        assert list(json.loads(printed)) == ["findings"]
        return json.loads(printed)["findings"]

    return check


def page_of(path):
    return BeautifulSoup(Path(path).read_text("utf-8"), "html.parser")


@pytest.mark.parametrize(
    ("name", "more", "where", "key"),
    [
        ("dead sensor", "", "target", None),
        ("dead entries", "", "observation", None),
        ("half blind", "max_env_step=24_000 algo.collect.n_sample=512", "observation", None),
        ("huge inputs", "", "position", "model.obs_norm=true"),
        ("tiny inputs", "", "position", "model.obs_norm=true"),
        ("a sentinel", "", "position", None),
        ("no weights", "", "reward", "reward.weights.env=1"),
        ("a needle", "max_env_step=8000", "reward", None),
        ("spikes", "", "reward", "reward.clip_bounds=[-1,1]"),
        ("no end", "eval.max_episode_steps=200", "episodes", "env.max_episode_steps=200"),
        ("costly steps", "", "reward", "reward.weights.step=0.5"),
        ("a costly pole", "", "reward (env and step)", "reward.weights.step=0"),
        ("no fence", TO_A_STALL, "reward", None),
        ("a myopic swing", f"{TO_A_STALL} env.max_episode_steps=50", None, None),
        ("a short sight", "", "algo.collect.discount_factor", "algo.collect.gae_lambda=0.99"),
        ("noise", "", "reward", None),
        ("an early cue", "", "reward", "model.memory_size=128"),
        ("dead actions", "", "actions", None),
        ("a deaf pole", "max_env_step=6000", "actions", None),
        ("wide noise", "", "actions", "model.initial_log_std=0"),
        ("a rash reach", "max_env_step=6000 algo.learn.learning_rate=0.2", None, None),
        ("no noise", TO_A_STALL, "policy", None),
        ("an idle critic", "max_env_step=5120 algo.collect.n_sample=256", "critic", None),
        ("paid to stay", TO_A_STALL, "reward (step)", None),
        ("a broken level", "max_env_step=10_000 algo.collect.n_sample=256", "cellar", None),
    ],
)
def test_a_planted_flaw_comes_first(findings, name, more, where, key):
    flaw = FLAWS[name]
    worst, *_ = findings(*flaw.words.split(), *LEAN, "max_env_step=2048", *more.split())
    assert list(worst) == ["kind", "where", "evidence", "advice"]
    assert worst["kind"] == flaw.kind
    assert where in (None, worst["where"])
    assert key is None or key in worst["advice"].split()


@pytest.mark.parametrize("name", ["huge but normalised", "cue", "ledge", "wait", "throttle"])
def test_a_sound_env_gets_no_finding(findings, name):
    assert findings(*SOUND[name].split(), *LEAN, "max_env_step=2048") == []


def test_it_looks_along_the_way_as_a_run_does(findings):
    words = [*env("Reach", 8000, flaw="blind").split(), *LEAN, "algo.collect.n_sample=512"]
    [finding] = findings(*words)
    assert finding["evidence"].startswith("In 10,")  # of over 13,000 steps


def test_no_reward_is_withdrawn_when_one_comes(cli):
    words = [*env("Cue", 30_000, flaw="late_pay").split(), *LEAN, "hydra.run.dir=run"]
    _, _, said = cli(*words, "env.collector_env_num=8", "eval.every_env_steps=0")
    assert "Finding: no_reward" in said
    assert read_summary("run")["findings"] == []


def test_the_env_is_described_and_no_run_is_left(cli):
    words = [*env("Cue", 2048).split(), *LEAN, "reward.weights.step=-0.01", "hydra.run.dir=here"]
    status, printed, _ = cli("check", *words)
    assert status == 0
    assert re.search(r"observation +6 +0 to 1 +every entry changes", printed)
    assert "One branch of 4 choices." in printed
    assert "ended, after 10 steps. A time limit cut off 100% of them." in printed
    assert "It is -0.01 on most steps, and something else on one step in 4." in printed
    assert re.search(r"In a thousand steps: env 2\d\d, step -10\.", printed)
    assert float(re.search(r"Random play +It scores (\S+)", printed)[1]) == pytest.approx(2.5, 0.1)
    assert "No findings" in printed
    assert [path.name for path in Path("here").glob("[!.]*")] == ["check.html"]
    assert cli(*words, *BRIEF)[0] == 0


def test_a_slow_game_ends_on_time_in_mid_rollout(cli, monkeypatch):
    clock = [0.0]
    for module in ("runs.checking", "training.collector"):
        monkeypatch.setattr(f"rl_pipeline.{module}.perf_counter", lambda: clock[0])

    class Slow(Reach):
        def step(self, action):
            clock[0] += 0.01
            return super().step(action)

    monkeypatch.setattr("rl_pipeline.diagnosis.rules.speed.usable_cores", lambda: 4)
    words = [*registered(Slow), *LEAN, "check.seconds=30", "algo.collect.n_sample=1500"]
    _, printed, _ = cli("check", *words)
    assert clock[0] == pytest.approx(30, abs=0.2)
    assert "1,504 steps and 1 update" in printed
    assert "takes 80 ms to step 8 agents" in printed
    assert "env.manager=subprocess" in printed


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (None, 1)])
def test_a_check_that_ends_early_still_tells_what_it_saw(cli, error, status):
    class Failing(Reach):
        calls = 0

        def step(self, action):
            self.calls += 1
            if self.calls > 300 and error:
                raise error
            seen, _, *rest = super().step(action)
            return seen, float("nan") if self.calls > 300 else 0, *rest

    ended, printed, _ = cli("check", *registered(Failing), *LEAN)
    assert ended == status
    assert "no_reward in reward" in printed


def test_a_run_says_each_finding_once_and_keeps_it(cli, findings):
    words = [*env("Reach", 12_000, flaw="blind").split(), *LEAN, "hydra.run.dir=run"]
    _, printed, said = cli(*words, "eval.every_env_steps=0", "log.curves=true")
    assert (printed + said).count("constant_observation") == 1
    assert "report.html (1 finding)" in printed
    [finding] = read_summary("run")["findings"]
    assert finding["evidence"].startswith("In 10,")  # so it was said as it arose
    assert findings("run") == [finding]
    page = page_of("run/report.html")
    assert finding["advice"] in page.text
    assert page.img["src"].startswith("data:image/png")

    _, printed, said = cli("resume", "run", "max_env_step=24_000", "log.curves=false", "--trust")
    assert "constant_observation" not in printed + said
    assert read_summary("run")["findings"] == [finding]
    Path("run/summary.json").unlink()  # as if it had been killed
    assert findings("run") == [finding]


def test_looking_for_findings_changes_no_weight_and_can_be_turned_off():
    watched, unwatched = (
        train(UNPAID, LEAN, f"check.findings={is_on}") for is_on in ("true", "false")
    )
    assert watched.summary["weights_sha256"] == unwatched.summary["weights_sha256"]
    assert [each["kind"] for each in watched.summary["findings"]] == ["no_reward"]
    assert unwatched.summary["findings"] is None


def test_a_fault_in_a_rule_does_not_cost_the_run(cli, monkeypatch):
    monkeypatch.setattr("rl_pipeline.diagnosis.rules.RULES", [lambda evidence: 1 / 0])
    status, _, said = cli(*UNPAID, *LEAN)
    assert status == 0
    assert "could not be checked for findings: ZeroDivisionError" in said


def test_a_run_of_the_first_release_is_judged_by_its_curves(findings):
    stored = REPOSITORY / "tests/data/project_v1/runs/gymnasium"
    run = shutil.copytree(stored, Path("old"))
    assert findings(run) == []
    rows = [{"env_steps": step, "policy/approx_kl": 9.0, "episode/count": 0} for step in (1, 2, 3)]
    write(run / "metrics.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    assert [each["kind"] for each in findings(run)] == ["updates_too_large"]
    assert "updates_too_large" in page_of(run / "report.html").text


def test_names_stay_text_in_the_page(cli):
    class Odd(Reach):
        def __init__(self):
            super().__init__("blind")
            self.observation_space = type(self.observation_space)(
                {"<script>[red]": self.observation_space["target"]}
            )

        def observe(self):
            return {"<script>[red]": super().observe()["target"]}

    _, printed, _ = cli("check", *registered(Odd), *LEAN, "max_env_step=1", "--out", "a/b.html")
    assert "constant_observation in <script>[red]" in printed
    assert page_of("a/b.html").script is None
    assert "in <script>[red]" in page_of("a/b.html").text


def test_each_of_several_policies_has_its_own_findings(findings):
    words = ["env=pettingzoo", "env.env_id=zoo_games:Signals", "max_env_step=1", *LEAN]
    words += ["algo.collect.n_sample=64", "policies.speaker.reward.weights.env=0"]
    found = [each for each in findings(*words) if each["kind"] == "no_reward"]
    assert [each["where"] for each in found] == ["speaker: reward"]
    assert "policies.speaker.reward.weights.env=1" in found[0]["advice"].split()


@pytest.mark.slow
def test_learn_check_names_sensors_shows_the_camera_and_leaves_a_run_alone(cli):
    build = env_build(camera="black", flaw="huge", agents=32)
    config = write("ball.yaml", "behaviors: {Ball: {trainer_type: ppo, max_steps: 1}}")
    earlier = write("results/first/config.yaml", "an: earlier run")
    flags = [f"--env={build.path}", "--run-id=first", "--no-graphics", "--force", "--check"]
    small = ["algo.collect.n_sample=64", "model.vis_encode_type=fully_connected"]
    status, printed, _ = cli("learn", config, *flags, "--json", *LEAN, *small)
    camera, position, _ = json.loads(printed)["findings"]
    assert status == 0
    assert (camera["where"], position["where"]) == ("CameraSensor", "PositionSensor")
    assert "env.no_graphics=false" in camera["advice"]
    assert "`normalize: true` in the trainer config" in position["advice"]
    assert len(page_of("results/first/check.html").select("img.frame")) == 6
    assert earlier.read_text() == "an: earlier run"
    assert len(build.notes("pid")) == 1
    assert not build.survivors()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check nowhere", "There is no run at nowhere"),
        ("check ball.yaml", "learn ball.yaml --check"),
        ("check run seed=1", "check experiment=run"),
        ("check run", "has no checkpoint"),
        ("check env=cartpole seed=0,1", "tries one config"),
        ("check check.ignore=no_rewards", "no_reward?\n"),
        ("check env=cartpole algo=bc algo.demos=run", "algo=bc"),
        ("learn --check --resume", "leave out --resume"),
        ("learn --check -m seed=0,1", "leave out -m"),
        ("learn --json", "needs that flag"),
    ],
)
def test_mistakes(refused, words, message):
    write("run/config.yaml", "seed: 0")
    assert message in refused(*words.split())
