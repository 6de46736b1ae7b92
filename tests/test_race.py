import math
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import Shaped, compose, write
from pytest import approx  # noqa: PT013

from rl_pipeline import Actions, RaceEnv, RaceFeatures, Transition, WeightedReward

EAST, NORTH, STILL = (1, 0), (0, 1), (0, 0)


def race_on(text, players=1, **physics):
    track = str(write("track.txt", text))
    return RaceEnv(1, tracks=track, players=players, physics={"start_jitter": 0} | physics)


def drive(env, driver):
    """Every step from a reset on. The driver is an action, or a function of the decisions."""
    step = env.reset(0)
    while True:
        yield step
        count = len(step.decisions.agents)
        push = driver(step.decisions) if callable(driver) else np.tile(driver, (count, 1))
        step = env.step(Actions(np.float32(push), np.zeros((count, 0), int)))


def after(decisions, env, driver):
    steps = drive(env, driver)
    return [next(steps) for _ in range(decisions + 1)][-1].decisions.observations


def until_the_end(env, driver):
    steps = []
    for step in drive(env, driver):
        steps.append(step)
        if step.outcomes:
            return steps
    raise AssertionError


def straight_at_the_target(decisions):
    target = decisions.observations["target_position"]
    return target / np.linalg.norm(target, axis=1, keepdims=True)


def test_one_decision_is_five_ticks_of_the_stated_physics():
    # v += (10 - 2 v) * 0.02, so after n ticks v = 5 (1 - 0.96^n).
    speeds = [5 * (1 - 0.96**tick) for tick in range(1, 6)]
    seen = after(1, race_on("S.......1"), EAST)
    assert seen["agent_velocity"][0] == approx([speeds[-1], 0])
    assert seen["agent_position"][0] == approx([0.5 + 0.02 * sum(speeds), 0, 0.5])
    assert seen["agent_forward_direction"][0] == approx([1, 0])
    assert seen["current_time"][0] == approx(0.1)


def test_a_diagonal_push_is_no_stronger():
    velocity = after(1, race_on("...1\nS..."), (1, 1))["agent_velocity"][0]
    assert math.hypot(*velocity) == approx(5 * (1 - 0.96**5))


def test_mud_is_slow():
    assert after(30, race_on("Smmmmmmmmmmm1"), EAST)["agent_velocity"][0] == approx([1.5, 0], 1e-3)


def test_a_wall_stops_only_the_blocked_axis():
    seen = after(12, race_on("#########\nS.......1"), (1, 1))
    assert seen["agent_position"][0, 2] == approx(0.7, abs=0.02)  # a radius short of the wall
    assert seen["agent_velocity"][0, 1] < 0.15 < 3 < seen["agent_velocity"][0, 0]


def test_racers_push_each_other_apart():
    seen = after(1, race_on("...\n.S.\n...\n..1", players=2), STILL)
    assert np.linalg.norm(seen["other_players.relative_position"][0, 0]) == approx(0.6)


def test_the_fields_describe_the_surroundings():
    seen = after(0, race_on("..#..2\n.....m\n~.S..1\n......"), STILL)
    fields = {name: values[0].tolist() for name, values in seen.items()}
    assert fields["target_position"] == [3, 0]
    assert fields["terrain_grid.terrain_type"] == [
        [0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0],
        [-1, 0, 0, 0, 0],
        [0, 0, 0, 0, 0],
        [-1, -1, -1, -1, -1],
    ]
    assert fields["terrain_grid.relative_position"][0][4] == [2, 2]
    root = math.sqrt(2)
    distances = [1.5, 2.5 * root, 3.5, 1.5 * root, 1.5, 1.5 * root, 1.5, 2.5 * root]
    assert fields["directional_terrain.distance"] == approx(distances)
    assert fields["directional_terrain.terrain_type"] == [1] + [-1] * 7
    assert fields["nearby_map_objects.relative_position"][0] == [3, 1]
    assert fields["nearby_map_objects.object_type"] == [1, 0, 0, 0, 0]
    assert fields["unpassed_checkpoints.checkpoint_index"] == [0, 1] + [-1] * 8
    assert fields["unpassed_checkpoints.checkpoint_position"][1] == [5.5, 0, 3.5]
    assert fields["other_players.relative_position"] == [[0, -10, 0]] * 3
    assert (fields["last_checkpoint_index"], fields["selected_item_index"]) == (-1, -1)
    assert fields["inventory_items.item_id"] + fields["nearby_items.item_id"] == [0] * 8
    assert RaceFeatures()(seen).shape == (1, 45)


def test_only_the_five_nearest_mud_pits_are_seen_nearest_first():
    offsets = after(0, race_on("m.m.m.m..Sm.m.m1"), STILL)["nearby_map_objects.relative_position"]
    assert np.abs(offsets[0, :, 0]).tolist() == [1, 3, 3, 5, 5]


def test_finishing_ends_the_episode_with_the_stated_score():
    steps = until_the_end(race_on("S...1...2"), EAST)
    [outcome], seconds = steps[-1].outcomes, 0.1 * (len(steps) - 1)
    assert not steps[-1].endings.cut_off[0]
    assert outcome.figures == approx(
        {"finish_rate": 1, "finish_seconds": seconds, "falls": 0}, 0.06
    )
    assert outcome.score == approx(2 - outcome.figures["finish_seconds"] / 60)
    own_reward = sum(step.decisions.reward.sum() for step in steps) + steps[-1].endings.reward[0]
    assert own_reward == approx(outcome.score)


def test_the_time_limit_cuts_the_episode_off_with_the_share_of_checkpoints():
    steps = until_the_end(race_on("S1.2.3.4", time_limit=3), STILL)
    assert len(steps) - 1 == 30
    assert steps[-1].endings.cut_off[0]
    assert steps[-1].outcomes[0].score == 0.25
    assert "finish_seconds" not in steps[-1].outcomes[0].figures


def test_the_race_stops_ten_seconds_after_the_first_finisher_and_then_restarts():
    steps = drive(
        race_on("S.....\n.....1\nS.....", players=2, checkpoint_radius=1.5),
        lambda d: np.outer(d.agents == 0, EAST),
    )
    ended = [next(step for step in steps if step.endings).endings for _ in range(2)]
    first, second = (endings.observations["current_time"][0] for endings in ended)
    assert [(e.agents[0], e.cut_off[0]) for e in ended] == [(0, False), (1, True)]
    assert second - first == approx(10, abs=0.1)
    assert next(steps).decisions.observations["current_time"].tolist() == [0, 0]


def test_a_fall_costs_two_seconds_and_all_the_ground_gained():
    reward = WeightedReward(weights=compose().reward.weights)
    env = Shaped(race_on("........\nS....~.1"), reward)
    totals, idle_steps = dict.fromkeys(reward.weights, 0.0), 0
    for step in drive(env, EAST):
        totals = {name: total + step.reward_terms[name] for name, total in totals.items()}
        idle_steps += not len(step.decisions.agents)
        if step.decisions.observations["falls"].any():
            break
    seen = step.decisions.observations
    assert idle_steps == 20
    assert seen["agent_position"][0] == approx([0.5, 0, 0.5], abs=0.1)
    assert totals["progress"] == approx(0, abs=0.03)
    assert totals["fall"] == -1
    assert totals["time"] == approx(-0.2 * seen["current_time"][0])


def test_a_racer_respawns_at_its_last_checkpoint():
    steps = drive(race_on(".......\nS..1.~2"), EAST)
    seen = next(s for s in steps if s.decisions.observations["falls"].any()).decisions.observations
    assert seen["agent_position"][0] == approx([3.5, 0, 0.5], abs=0.1)


def test_the_terms_of_a_whole_race_add_up():
    weights = {"progress": 1, "checkpoint": 10, "completion": 100}
    steps = until_the_end(Shaped(race_on("S...1...2"), WeightedReward(weights=weights)), EAST)
    total = {name: sum(step.reward_terms[name] for step in steps) for name in weights}
    assert total == approx({"progress": 7, "checkpoint": 20, "completion": 100}, abs=0.1)


def test_the_health_and_item_terms():
    before = {"inventory_item_count": np.array([0, 2]), "agent_health_normalized": np.ones(2)}
    after = {
        "inventory_item_count": np.array([1, 1]),
        "agent_health_normalized": np.array([1, 0.5]),
    }
    falls = {"falls": np.zeros(2)}
    reward = WeightedReward(weights={"health": 1, "item_pickup": 1, "item_use": 1})
    terms = reward(Transition(before | falls, after | falls, None, np.zeros((2, 0)), np.zeros(2)))
    assert terms.tolist() == [[0, -0.5], [1, 0], [0, 1]]


@pytest.mark.parametrize("track", ["island", "potholes", "s_bend", "twin_lakes", "v_bay"])
def test_heading_straight_for_the_target_finishes_only_the_island(track):
    first_games = {}
    for step in drive(RaceEnv(25, tracks=track), straight_at_the_target):
        first_games = {outcome.agent: outcome for outcome in step.outcomes} | first_games
        if len(first_games) == 100:
            break
    rate = np.mean([outcome.figures["finish_rate"] for outcome in first_games.values()])
    assert rate == 1 if track == "island" else rate <= 0.05


def test_tracks_take_equal_turns_and_generated_ones_follow_the_seed():
    env = RaceEnv(6, tracks=["island", "generated", "v_bay"], generated_tracks=3)
    start = env.reset(0).decisions.observations["agent_position"]
    assert [env.game.track_name(racer) for racer in range(6)] == [
        "island",
        "generated",
        "v_bay",
    ] * 2
    assert np.array_equal(env.reset(0).decisions.observations["agent_position"], start)
    cells = env.game.tracks[-1].cells
    env.reset(1)
    assert not np.array_equal(env.game.tracks[-1].cells, cells)


@pytest.mark.slow
def test_a_first_run_has_the_simulator_compiled_by_another_process(tmp_path):
    script = (
        "from rl_pipeline import RaceEnv; from rl_pipeline.envs.host import Host;"
        "from rl_pipeline.envs.race.simulator import advance, observe;"
        "RaceEnv(2, host=Host(threads=2), items=True).reset(0);"
        "print([len(each.stats.cache_hits) for each in (advance, observe)])"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "empty")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.strip() == b"[1, 1]", done.stderr
