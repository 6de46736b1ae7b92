"""Each PettingZoo agent's role, team and group, which follow from its name."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from rl_pipeline.config.env_schema import PettingZooSettings
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.envs.gym.descriptions import Description, describe_spaces
from rl_pipeline.envs.roles import choose_role
from rl_pipeline.envs.zoo.games import Name


class Seat(NamedTuple):
    """Where one agent stands, in every copy of the game."""

    number: int  # among all the agents
    role: str | None  # None: it plays at random
    team: int
    group: int  # from 1
    spaces: dict[str, Description]


def seats_in(env: Any, settings: PettingZooSettings, listed: Collection[str]) -> dict[Name, Seat]:
    """`listed` are the roles of env.others and of `policies`."""
    if not getattr(env, "possible_agents", None):
        raise UserError(f"{settings.env_id} has no possible_agents, so it is not known who plays.")
    agents = list(env.possible_agents)
    spaces = {
        agent: describe_spaces(
            env.observation_space(agent), env.action_space(agent), settings.max_entities
        )
        for agent in agents
    }
    behaviors = _behaviors(spaces)
    kinds = list(dict.fromkeys(behaviors.values()))
    if settings.teams is not None:
        groups = teams = _listed_teams(settings.teams, agents)
    else:
        groups = [kinds.index(behaviors[agent]) for agent in agents]
        teams = groups if len(kinds) > 1 else list(range(len(agents)))

    seats = {}
    names: list[str] = []
    for number, agent in enumerate(agents):
        own = [str(agent), f"{behaviors[agent]}?team={teams[number]}", behaviors[agent]]
        role = choose_role(own, settings.behavior, listed)
        seats[agent] = Seat(number, role, teams[number], groups[number] + 1, spaces[agent])
        names += own
    for wanted in filter(None, [settings.behavior, *listed]):
        if wanted not in names:
            raise UserError(
                f"{settings.env_id} has no behaviour {wanted}. {suggest(wanted, names)}"
            )
    return seats


def _behaviors(spaces: dict[Name, Any]) -> dict[Name, str]:
    """An agent's name without its number, unless agents that are named alike differ in spaces."""
    stems = {agent: re.sub(r"[_\- ]?\d+$", "", str(agent)) or "agent" for agent in spaces}
    unlike = {
        stem
        for agent, stem in stems.items()
        if any(stems[other] == stem and spaces[other] != spaces[agent] for other in spaces)
    }
    return {agent: str(agent) if stem in unlike else stem for agent, stem in stems.items()}


def _listed_teams(teams: list[list[str]], agents: list[Name]) -> list[int]:
    names = list(map(str, agents))
    if sorted(name for team in teams for name in team) != sorted(names):
        raise UserError(f"env.teams should name each of these agents once: {', '.join(names)}.")
    team_of = {name: number for number, team in enumerate(teams) for name in team}
    return [team_of[name] for name in names]
