"""Items and health in the simulator, routes, and the racer's chart."""

import numpy as np
import pytest
from helpers import BRIEF, Shaped, fit, write
from pytest import approx  # noqa: PT013

from rl_pipeline import Actions, Policy, RaceEnv, RaceFeatures, WeightedReward
from rl_pipeline.envs.views import FeatureView, Views
from rl_pipeline.training.controller import Controller

NAMES = ("heal", "speed", "bomb", "shuriken", "shield")
NEXT, USE = (1, 0), (0, 1)


class Game:
    """Racer 0 is driven. Racer 1, if there is one, stands where it is put."""

    def __init__(self, item, track="S?" + "." * 60 + "1", players=1, weights=None, **rules):
        rules["odds"] = {name: float(name == item) for name in NAMES}
        settings = {"items": True, "item_rules": rules, "physics": {"start_jitter": 0}}
        race = RaceEnv(1, tracks=str(write("t.txt", track)), players=players, **settings)
        self.env = Shaped(race, WeightedReward(weights=weights or {"env": 1}))
        self.step, self.racers = self.env.reset(0), race.game.racers[:, 0]
        self.racers["x"][1:] = 8.5

    def play(self, decisions=1, push=0, buttons=(0, 0)):
        for _ in range(decisions):
            is_driven = (self.step.decisions.agents == 0)[:, None]
            self.step = self.env.step(
                Actions(np.float32(is_driven * [push, 0]), is_driven * buttons)
            )
        return self

    def take(self, count=1):
        self.racers["x"][0] = 1.5
        while self["inventory_item_count"] < count:
            self.play()
        self.racers["x"][0], self.racers["forward_x"][0], self.racers["forward_z"][0] = 4.5, 1, 0
        return self

    def __getitem__(self, field):
        return self.step.decisions.observations[field][0]


def test_boxes_fill_an_inventory_of_three_and_the_mask_follows_it():
    game = Game("shield")
    assert game.step.decisions.mask.tolist() == [[True, False, True, False]]
    assert (game["nearby_items.item_id"][0], game["selected_item_index"]) == (5, -1)
    game.racers["x"][0] = 1.5
    assert game.play(50)["inventory_items.item_id"].tolist() == [5, 5, 5]
    assert game.step.decisions.mask.all()
    game.racers["x"][0] = 5
    assert [game.play(buttons=NEXT)["selected_item_index"] for _ in range(3)] == [1, 2, 0]
    assert game.play(buttons=USE)["inventory_items.item_id"].tolist() == [5, 5, 0]


def test_speed_doubles_the_top_speed_for_a_while():
    game = Game("speed").take().play(buttons=USE)
    assert game.play(35, push=1)["agent_velocity"][0] == approx(10, abs=0.02)
    assert game.play(35, push=1)["agent_velocity"][0] == approx(5, abs=0.02)


def test_mud_hurts_a_hurt_racer_is_slower_and_healing_stops_at_full_health():
    game = Game("heal", "S?..m" + "." * 60 + "1").take(2).play(30)
    assert game["agent_health"] == approx(40)
    game.racers["x"][0] = 6
    assert game.play(40, push=1)["agent_velocity"][0] == approx(5 * (0.6 + 0.4 * 0.4), abs=0.01)
    assert [game.play(buttons=USE)["agent_health"] for _ in range(2)] == approx([90, 100])


def test_a_shield_stops_damage_until_it_wears_off():
    game = Game("shield", "S?..m.1").take().play(buttons=USE)
    assert game.play(48)["agent_health"] == 100
    assert game.play(11)["agent_health"] == approx(80, abs=0.5)


@pytest.mark.parametrize(
    ("item", "other_x", "healths"),
    [("bomb", 6, [60, 60]), ("bomb", 7, [60, 100]), ("shuriken", 12, [100, 75])],
)
def test_weapons_hurt_those_they_reach(item, other_x, healths):
    game = Game(item, players=2).take()
    game.racers["x"][1] = other_x
    assert game.play(buttons=USE)["nearby_map_objects.object_type"][0] == (
        2 if item == "bomb" else 3
    )
    assert game.play(12).racers["health"].tolist() == healths
    assert (game["other_players.health"][0], game["nearby_map_objects.object_type"][0]) == (
        healths[1],
        0,
    )


def test_the_item_and_health_terms_and_that_dying_earns_no_health():
    game = Game("bomb", weights={"item_pickup": 1, "item_use": 10, "health": 100}, bomb_damage=70)
    assert game.take(2).step.reward_terms["item_pickup"] == 1
    assert game.play(buttons=USE).step.reward_terms == {
        "item_pickup": 0,
        "item_use": 10,
        "health": 0,
    }
    game.play(5).play(buttons=USE)
    changes = [game.play().step.reward_terms["health"] for _ in range(40)]
    assert sum(changes) == approx(-70)
    assert (game["falls"], game["agent_health"], game["agent_position"][0]) == (1, 100, 0.5)


@pytest.mark.slow
def test_items_go_through_the_unity_player():
    words = [
        "env.executable=rl-race-player",
        "env.items=true",
        "env.game_parameters={items:1,max_time:3}",
    ]
    trainer, [update] = fit(*BRIEF, *words, "env.evaluator_env_num=0", "env.features.items=true")
    assert trainer.policy.spec.action.branches == (2, 2)
    assert not update.collected.experience["mask"][0, 1]


TRAP = """
...............
......######...
...........#...
.S.........#.1.
...........#...
......######...
...............
"""


def test_the_route_goes_round_a_wall():
    env = RaceEnv(
        1,
        tracks=str(write("t.txt", "S#1\n...")),
        players=1,
        measure_route=True,
        physics={"start_jitter": 0},
    )
    assert env.reset(0).decisions.observations["route_distance"] == approx([4])


@pytest.mark.parametrize("hazard", "#~")
def test_following_the_charts_way_leads_out_of_a_trap(hazard):
    race = RaceEnv(1, tracks=str(write("t.txt", TRAP.replace("#", hazard))), players=1)
    view = FeatureView(race.spec, RaceFeatures(chart=True))
    controller = Controller(Policy(view.spec), Views(view))
    controller.observe(step := race.reset(0))
    assert controller.waiting.observations["features"][0, 51] > 0.8  # it knows no better yet
    while not step.outcomes:
        seen = controller.waiting.observations["features"]
        push = np.clip(seen[:, 45:47] - 2 * seen[:, 6:8], -1, 1)
        step = race.step(Actions(push, np.zeros((len(push), 0), int)))
        controller.observe(step)
    assert step.outcomes[0].figures["finish_rate"] == 1
    assert not view.state_dict()["states"]["values"].any()  # forgotten for the next race
