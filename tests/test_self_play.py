"""Who plays whom, the pool and its ratings, and how a competitive game is judged."""

import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    NO_PICTURES,
    comparable_metrics,
    compose,
    fit,
    program,
    read_metrics,
    read_summary,
    training_for,
    vector_spec,
)
from probes import Scripted, scripted_step
from pytest import approx  # noqa: PT013

from rl_pipeline import Actions, Outcome, load_policy, train
from rl_pipeline.config.policies import SelfPlaySettings
from rl_pipeline.envs.roles import OneRole, OnlyRole
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.training.contest import Contest
from rl_pipeline.training.evaluator import Evaluator
from rl_pipeline.training.matches import Lineup, Matches
from rl_pipeline.training.pool import Pool, expected_result
from rl_pipeline.training.rivalry import Rivalry
from rl_pipeline.training.scores import Evaluation

HIGHER = ["env=pettingzoo", "env.env_id=zoo_games:Higher", "algo.collect.n_sample=128"]
HIGHER += ["max_env_step=1024", "env.collector_env_num=16", "env.evaluator_env_num=4"]
HIGHER += ["env.n_evaluator_episode=40", "eval.every_env_steps=512", *NO_PICTURES]
OFTEN = "self_play={save_steps:128,swap_steps:32,team_change:48,window:3}"
ASYMMETRIC = "env.kwargs.names=[cat,mouse]"


class Recording:
    """A matchmaker whose opponents always choose their own number."""

    def __init__(self):
        self.next = Lineup(0, {"": 1})
        self.results = []
        self.last_rewards = []

    def lineup(self, copy):
        return self.next

    def player(self, role, opponent):
        return Constant(opponent)

    def note_result(self, role, lineup, result):
        self.results.append((lineup.opponents[""], result))

    def note_start(self, role, game):
        pass

    def note_last_reward(self, team, result):
        self.last_rewards.append((team, result))

    def note_decisions(self, role, ours, theirs):
        pass


class Constant:
    counts = {}  # noqa: RUF012

    def __init__(self, number):
        self.number = number

    def observe(self, step):
        self.counts[self.number] = len(step.decisions.agents)

    def act(self):
        return choosing(self.number, self.counts[self.number])

    def forget(self, agents=None):
        pass


def choosing(choice, count):
    return Actions(np.zeros((count, 0), "f4"), np.full((count, 1), choice))


def step(deciding=(), ended=(), groups=None):
    """Agents below 10 are on team 0. An ending is (agent, last reward, whether cut off)."""
    made = scripted_step(
        [(agent, 0, 0) for agent in deciding], [(a, 0, *rest) for a, *rest in ended]
    )
    made.decisions.team = made.decisions.agents // 10
    made.decisions.group = groups and np.array(groups)
    made.outcomes = [Outcome(agent, 7.0, team=agent // 10) for agent, _, _ in ended]
    return made


def play_through(steps, one_game_a_copy, change=None):
    """Gives our steps, each step's choices as the env got them, and the results that were noted."""
    env, matchmaker = Scripted(vector_spec(branches=(9,)), steps), Recording()
    ours = OneRole(Matches(OnlyRole(env), matchmaker, one_game_a_copy))
    seen = [ours.reset(0)]
    matchmaker.next = change or matchmaker.next
    for _ in steps[1:]:
        seen.append(ours.step(choosing(0, len(seen[-1].decisions.agents))))
    return seen, [each.discrete[:, 0].tolist() for each in env.received], matchmaker.results


def test_a_game_keeps_its_lineup_to_its_end_even_if_a_side_has_yet_to_move():
    steps = [step([0]), step([10]), step([0], [(0, 1, False), (10, -1, False)]), step([10]), step()]
    seen, choices, results = play_through(steps, True, change=Lineup(1, {"": 2}))
    assert choices == [[0], [1], [2], [0]]
    assert [each.decisions.agents.tolist() for each in seen] == [[0], [], [], [10], []]
    assert seen[2].endings.agents.tolist() == [0]
    assert results == [(1, 1.0)]


def test_in_a_scene_of_many_areas_only_those_that_start_again_get_the_new_opponent():
    everyone = [0, 1, 10, 11]
    steps = [step(everyone), step(everyone, [(1, -2, False), (11, 2, False)]), step()]
    _, choices, results = play_through(steps, False, change=Lineup(0, {"": 2}))
    assert (choices, results) == ([[0, 0, 1, 1], [0, 0, 1, 2]], [(1, 0.0)])


def test_a_group_has_one_result_when_its_last_member_ends_and_a_time_limit_is_not_rated():
    steps = [
        step([0, 1, 2, 3], groups=[5, 5, 5, 6]),
        step(ended=[(0, -1, False)]),
        step(ended=[(1, 3, False), (2, 3, False), (3, 1, True)]),
    ]
    seen, _, results = play_through(steps, False)
    assert [[game.result for game in each.outcomes] for each in seen] == [
        [],
        [None],
        [1, None, 0.5],
    ]
    assert results == [(1, 1.0)]


def test_every_teams_last_reward_is_noted_once_its_group_is_empty():
    steps = [step([0, 10, 11], groups=[1, 2, 2]), step(ended=[(10, 0, False)])]
    steps.append(step(ended=[(0, 2, False), (11, -2, False)]))
    matchmaker = Recording()
    ours = OneRole(
        Matches(OnlyRole(Scripted(vector_spec(branches=(9,)), steps)), matchmaker, False)
    )
    ours.reset(0)
    ours.step(choosing(0, 1))
    ours.step(choosing(0, 0))
    assert matchmaker.last_rewards == [(0, 1), (1, 0)]


@pytest.mark.parametrize("game", ["Knockout", "Forfeit"])
def test_a_result_is_that_of_the_whole_game_however_little_a_side_played_in_it(game):
    with training_for(compose(*HIGHER, f"env.env_id=zoo_games:{game}")) as training:
        ours = {"hand": training.trainer.first.live}
        evaluator = Evaluator(training.roles, seed=0)
        sides = [evaluator.results("hand", ours, {"": ours}, [team], 16) for team in (0, 1)]
    assert [each.scores for each in sides] == [[0] * 16, [1] * 16]


def test_elo_moves_by_the_result_less_what_was_expected():
    assert expected_result(1600, 1200) == approx(10 / 11)
    with training_for(compose(*HIGHER, "self_play=true")) as training:
        self_play = training.self_play
        pool = self_play.past_selves["hand"].pool
        first = Lineup(0, {"hand": 0})
        self_play.note_result("hand", first, 1)
        assert (pool.rating, pool.rating_of(0)) == (1200.5, 1199.5)
        self_play.note_result("hand", first, 0)  # of which 1 / (1 + 10^(-1 / 400)) was expected
        assert (pool.rating, pool.rating_of(0)) == approx((1199.998561, 1200.001439), abs=1e-6)
        self_play.note_result("hand", Lineup(0, {"hand": pool.add_latest({}, 0)}), 1)
        assert pool.rating == approx(1199.998561, abs=1e-6)  # it has only beaten itself


def test_in_an_asymmetric_game_the_other_policy_loses_what_the_learner_gains():
    words = [ASYMMETRIC, "self_play=true", "policies.mouse.self_play.initial_elo=1600"]
    with training_for(compose(*HIGHER, *words)) as training:
        cat, mouse = (training.self_play.past_selves[name].pool for name in ("cat", "mouse"))
        latest = mouse.add_latest({}, 0)
        training.self_play.note_result("cat", Lineup(0, {"cat": 0, "mouse": latest}), 1)
    assert (cat.rating, mouse.rating) == approx((1200 + 10 / 11, 1600 - 10 / 11))
    assert (cat.rating_of(0), mouse.rating_of(0)) == (1200, 1600)


@pytest.mark.parametrize(
    ("sampling", "odds"), [("prioritised", [0.2487**2, 0.25, 0.7513**2]), ("uniform", [1, 1, 1])]
)
def test_opponents_are_drawn_by_how_much_there_is_to_learn_from_them(sampling, odds):
    settings = {"window": 3, "sampling": sampling, "play_against_latest_model_ratio": 0.25}
    pool = Pool(SelfPlaySettings(**settings))
    for updates in range(4):
        pool.save({}, updates)
    pool.note_game(1, learners_result=1, learners_gain=0)  # (0.495 + 1) / 1.99 of the points
    pool.note_game(3, learners_result=0, learners_gain=0)
    assert pool.odds() == approx(odds, rel=1e-3)
    shares = [0.75 * each / sum(odds) for each in odds]
    generator = torch.Generator().manual_seed(0)
    drawn = Counter(pool.draw(generator) for _ in range(2000))
    assert [drawn[each] / 2000 for each in (None, 1, 2, 3)] == approx([0.25, *shares], abs=0.03)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "poca"])
def test_any_algorithm_learns_by_self_play_and_is_scored_by_its_results(algo):
    trainee, updates = fit(*HIGHER, OFTEN, f"algo={algo}", "algo.learn.learning_rate=0.01")
    result = updates.evaluation.to_dict()
    # Its best move wins two games in three against random play, and draws the rest.
    assert (result["loss_rate"], result["competitive"]) == (0, True)
    assert result["score_mean"] == approx(result["win_rate"] + result["draw_rate"] / 2)
    assert result["score_mean"] == approx(5 / 6, abs=0.1)
    assert list(result["opponents"]) == ["random"]
    pool = trainee.callbacks[0].pool
    assert (len(pool.window), pool.rating > 1205) == (3, True)
    assert len(pool.snapshots) <= 6
    sides = {agent // 16 for agent in updates[-1].collected.experience["agent"]}
    assert sides == {0, 1}


def test_in_an_asymmetric_game_the_teams_take_turns_until_both_have_finished():
    run = train(HIGHER, ASYMMETRIC, OFTEN, "policies.cat.max_env_step=256")
    cat, mouse = (run.summary["policies"][name] for name in ("cat", "mouse"))
    assert (cat["env_steps"], mouse["env_steps"]) == (256, 1024)
    assert cat["eval"]["competitive"]
    assert mouse["eval"]["loss_rate"] == 0


def test_a_game_that_never_ends_is_reset_to_let_the_other_team_learn(monkeypatch, caplog):
    import zoo_games

    monkeypatch.setattr(zoo_games.Higher, "play", lambda self, actions: ({}, ()))
    words = [ASYMMETRIC, OFTEN, "eval.max_episode_steps=20", "max_env_step=512"]
    with training_for(compose(*HIGHER, *words, "env.evaluator_env_num=0")) as training:
        training.trainer.run()
    assert all(each.counters.env_steps >= 512 for each in training.trainer.trainees.values())
    assert "the game is reset" in caplog.text


def test_a_team_that_has_left_gives_up_its_turn(monkeypatch, caplog):
    import zoo_games

    monkeypatch.setattr(zoo_games.Small, "begin", lambda self: self.agents.remove("cat"))
    monkeypatch.setattr(zoo_games.Higher, "play", lambda self, actions: ({}, ["mouse"]))
    words = [ASYMMETRIC, OFTEN, "eval.max_episode_steps=20", "max_env_step=256"]
    with training_for(compose(*HIGHER, *words, "env.evaluator_env_num=0")) as training:
        training.trainer.run()
    assert training.trainer.trainees["mouse"].counters.env_steps == 256
    assert "Team 0 asked for no decision" in caplog.text


@pytest.mark.parametrize(
    ("results", "warning"),
    [
        ([(1, 0), (1, 0), (0.5, 0.5)], ""),
        ([(1, 0.5), (0.5, 1)], "more wins than losses"),
        ([(1, 0), (0, 0)], "more losses than wins"),
    ],
)
def test_last_rewards_that_do_not_mirror_each_other_are_warned_of(results, warning, caplog):
    rivalry = Rivalry({"": {0, 1}}, warns=False)
    for game in 200 * results:
        for team in (0, 0, 1):  # the teams differ in size
            rivalry.note_last_reward(team, game[team])
    assert (rivalry.has_fair_results, len(caplog.messages)) == (not warning, bool(warning))
    assert warning in caplog.text


def test_teams_of_unequal_size_are_zero_sum_if_their_means_cancel():
    rivalry, made = Rivalry({"": {0, 1}}, warns=False), step()
    made.outcomes = [Outcome(0, 1, team=0), Outcome(1, 1, team=0), Outcome(2, -1, team=1)]
    for _ in range(40):
        rivalry.note({"": made})
    assert rivalry.is_zero_sum


def test_poca_says_when_rivals_share_a_group(caplog):
    fit(*HIGHER, "algo=poca", "max_env_step=1")
    assert "Rivals must not share a group" in caplog.text


def test_a_zero_sum_game_with_no_self_play_says_so_and_is_judged_by_results(cli):
    status, _, warnings = cli(*HIGHER, "max_env_step=2048", "hydra.run.dir=run")
    assert (status, warnings.count("This game is zero-sum"), "self_play=true" in warnings) == (
        0,
        1,
        True,
    )
    summary = read_summary("run")
    assert (summary["competitive"], summary["eval"]["loss_rate"]) == (True, 0)
    assert '"competitive": true' in cli("evaluate", "run", "--json", "--trust")[1]


@pytest.mark.parametrize(
    ("scores", "is_zero_sum"),
    [
        (lambda rng: [1, -1, -1, 1], True),
        (lambda rng: [0.98, -1.02], True),
        (lambda rng: rng.choice([-1, 1], 512), False),  # whose mean is also near 0
        (lambda rng: [rng.choice([-1, 1])], False),
        (lambda rng: [0, 0], False),
    ],
)
def test_only_scores_that_cancel_as_they_come_are_called_zero_sum(scores, is_zero_sum):
    rivalry, rng, made = Rivalry({"": {0, 1}}, warns=False), np.random.default_rng(0), step()
    for _ in range(100):
        made.outcomes = [Outcome(0, score) for score in scores(rng)]
        rivalry.note({"": made})
    assert rivalry.is_zero_sum == is_zero_sum


def test_the_best_is_the_one_that_does_best_against_past_selves_when_random_play_cannot_tell():
    """Rock, paper and scissors all draw with random play on average."""
    words = ["env.env_id=zoo_games:Circles", "self_play=true", "eval.past_selves=2"]
    with training_for(compose(*HIGHER, *words)) as training:
        live = training.trainer.first.live
        rivalry = Rivalry({"hand": {0, 1}}, warns=False)
        contest = Contest("hand", {"hand": live}, rivalry, {}, Evaluator(training.roles, seed=0))
        leads = []
        for move in (0, 1, 0, 2):
            live.policy.actor_head[-1].bias.data[:] = 50 * torch.eye(3)[move]
            leads.append(contest.evaluate(Evaluation((), (), False)).lead)
            if leads[-1] >= 0:
                contest.note_best()
    # Paper beats rock's draw with rock. Then rock gets 1/4 and paper 3/4 against the two of them.
    assert leads[:3] == [0, 0.5, -0.5]
    assert list(contest.state_dict()["past"]) == [2, 4]


def test_a_saved_run_is_an_opponent_and_stop_value_goes_by_results(cli):
    strong = train(HIGHER, OFTEN, "algo.learn.learning_rate=0.03", "algo.learn.entropy_weight=0")
    words = [*HIGHER, OFTEN, "env.stop_value=0.7", "algo.learn.learning_rate=0.01"]
    assert train(words).summary["env_steps"] == 512
    summary = train(words, {"eval": {"opponents": [str(strong.path)]}}).summary
    assert summary["env_steps"] == 1024
    assert summary["eval"]["opponents"][strong.path.name]["draw_rate"] > 0.9
    assert load_policy(strong).act(np.zeros(1)) == 2


def test_with_no_evaluation_games_the_best_goes_by_elo():
    trainee, updates = fit(*HIGHER, OFTEN, "env.evaluator_env_num=0")
    assert updates.evaluation.ranking_score == trainee.callbacks[0].pool.rating
    assert list(updates.evaluation.to_dict()["opponents"]) == ["past selves"]


@pytest.mark.parametrize(
    ("teams", "is_fair", "lead"), [({0, 1}, True, None), ({0, 1}, False, 0), ({0}, True, 0)]
)
def test_the_latest_is_the_best_where_elo_can_fall_as_skill_rises(teams, is_fair, lead):
    rivalry = Rivalry({"ours": teams, "other": {0, 1}}, warns=False)
    rivalry.has_fair_results = is_fair
    contest = Contest("ours", dict.fromkeys(["ours", "other"]), rivalry, {}, None)
    contest.pool = Pool(SelfPlaySettings())
    assert contest.evaluate(Evaluation((), (), False)).lead == lead


def test_the_pool_and_its_ratings_survive_in_an_env_that_cannot_be_saved(cli, refused):
    train(HIGHER, OFTEN, "algo.learn.learning_rate=0.01", run_dir="run")
    before = load_checkpoint(Path("run/checkpoints/latest.pt")).policy.self_play["pool"]
    assert "cannot change self_play:" in refused(
        "resume", "run", "--trust", "self_play=false", "max_env_step=2000"
    )
    assert cli("resume", "run", "--trust", "max_env_step=1152")[0] == 0
    after = load_checkpoint(Path("run/checkpoints/latest.pt")).policy.self_play["pool"]
    assert after["window"][:2] == before["window"][1:]
    assert before["rating"] > 1205
    assert after["rating"] == approx(before["rating"], abs=5)


def test_a_game_with_no_teams_is_refused(refused):
    assert "game between teams" in refused("env=cartpole", "self_play=true")
    assert "game between teams" in refused("env.players=1", "eval.opponents=random")
    assert "self_play.window" in refused("self_play.windw=3")


RACE = ["experiment=race_selfplay", "env.generated_tracks=4", "env.physics.time_limit=3"]
RACE += ["env.collector_env_num=12", "env.evaluator_env_num=4", "env.n_evaluator_episode=4"]
RACE += ["self_play={save_steps:700,swap_steps:500,team_change:300,window:3}", *NO_PICTURES]
RACE += ["algo.collect.n_sample=400", "algo.learn.batch_size=128", "max_env_step=12000"]
RACE += ["checkpoint.every_env_steps=800", "eval.every_env_steps=3000", "env.frame_stack=2"]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(int(os.environ.get("RESUME_SEEDS", "1"))))
def test_a_self_play_race_that_is_killed_resumes_bit_for_bit(cli, seed):
    words = [*RACE, f"seed={seed}"]
    train(words, run_dir="unbroken")
    folder = RunFolder(Path("run"))
    with subprocess.Popen(
        program(*words, "hydra.run.dir=run"), stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and len(folder.read_metrics()) < 17:
            time.sleep(0.002)
        process.kill()
    assert not folder.summary.exists()
    status, out, _ = cli("resume", "run")
    assert (status, "Resuming from step" in out) == (0, True)

    summaries = [read_summary(each) for each in ("run", "unbroken")]
    assert summaries[0]["weights_sha256"] == summaries[1]["weights_sha256"]
    assert summaries[0]["eval"] == summaries[1]["eval"]
    assert comparable_metrics("run") == comparable_metrics("unbroken")
    assert len({row["self_play/elo"] for row in read_metrics("run")}) > 5
