"""Playing a run's policies without learning: to score them, film them or record one."""

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.policies import RANDOM
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import locate
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.envs.contract import Drawable, Env, EnvSpec
from rl_pipeline.runs.envs import EnvFactory, roles_of
from rl_pipeline.runs.film import make_film
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.runs.saved import SavedPolicies, open_networks
from rl_pipeline.runs.warm_start import require_same_spaces
from rl_pipeline.training import recording
from rl_pipeline.training.assembly import build_views, policy_spec
from rl_pipeline.training.controller import play
from rl_pipeline.training.evaluator import RANDOM_PLAY, Evaluator, Side
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import Stream, seed_for
from rl_pipeline.training.trained import LivePolicy, Playable

logger = logging.getLogger(__name__)


class FixedOpponents:
    """The opponents that `eval.opponents` names, or else random play."""

    def __init__(self, config: Config, trust: bool) -> None:
        named = config.eval.opponents or [RANDOM]
        self._saved = {run: open_networks(run, trust) for run in named if run != RANDOM}
        self._labels = _short_names(named)
        self.sides: dict[str, Side] = dict.fromkeys(self._labels.values(), RANDOM_PLAY)

    def fit(self, ours: Side) -> None:
        """Give each saved run those of these roles that it can play."""
        for run, saved in self._saved.items():
            self.sides[self._labels[run]] = as_opponent(saved, ours)


def _short_names(opponents: Sequence[str]) -> dict[str, str]:
    """Their folders' names, where those tell them apart. They become parts of dotted keys."""
    names = {each: Path(each).name.replace(".", "_") for each in opponents}
    if len(set(names.values())) == len(names):
        return names
    return {each: f"{number}_{name}" for number, (each, name) in enumerate(names.items(), 1)}


def as_opponent(saved: SavedPolicies, ours: Side) -> Side:
    """Its policy for each of our roles: by behaviour or, if it has only one, wherever that fits."""
    first = next(iter(saved.by_name.values()))
    side = {}
    for role, own in ours.items():
        theirs = first if len(saved.by_name) == 1 else saved.playing(role)
        if theirs is not None and _can_play(theirs, own.spec):
            side[role] = theirs
        elif len(ours) > 1:
            logger.warning(f"{first.path} has no policy for {role}, which plays at random for it.")
        else:
            raise UserError(
                f"{first.path} cannot be an opponent here. It was trained on {first.spec}, and this"
                f" env has {own.spec}."
            )
    return side


def _can_play(policy: Playable, spec: EnvSpec) -> bool:
    """Features read only the fields that they name, and say so if one is missing."""
    sees_it = (
        policy.config.env.features is not None or policy.spec.observations == spec.observations
    )
    return sees_it and policy.spec.action == spec.action


@dataclass(frozen=True)
class Stage:
    """An open env, with a run's policies in their roles."""

    env: Env
    evaluator: Evaluator
    roles: dict[str, str]  # by the policies' names
    ours: Side

    def teams_of(self, role: str) -> list[int]:
        """A Unity scene shows its teams only as they come, so those met in training count too."""
        policy = self.ours[role]
        spec = self.evaluator.env.specs.get(role, policy.spec)
        met = () if policy.config.env.has_one_game_a_copy else policy.spec.teams
        return sorted({*spec.teams, *met})

    @property
    def has_teams(self) -> bool:
        return len({team for role in self.ours for team in self.teams_of(role)}) > 1

    def as_seen_by(self, name: str) -> Env:
        seen = self.evaluator.as_seen_by(self.evaluator.env, self.roles[name], self.ours)
        if seen is None:
            raise UserError(f"The behaviour {self.roles[name]} did not appear.")
        return seen


@contextmanager
def open_stage(
    envs: EnvFactory, policies: Mapping[str, Playable], stream: Stream, render: bool = False
) -> Iterator[Stage]:
    """Refuses a policy that does not fit the env."""
    config = envs.config
    envs.trained = next(iter(policies.values())).policy.spec
    with envs.open(stream, copies=1 if render else None, render=render) as env:
        game = roles_of(env, config)
        roles = dict.fromkeys(policies, next(iter(game.specs)))
        if config.policies:
            roles = {name: config.policies[name]["behavior"] for name in policies}
        ours = {role: _fitted(policies[name], game.specs.get(role)) for name, role in roles.items()}
        yield Stage(env, Evaluator(game, seed_for(config, stream), envs.wants_to_stop), roles, ours)


def _fitted(trained: Playable, spec: EnvSpec | None) -> Playable:
    """The policy, with its views built on the env as that now is."""
    if spec is None:
        return trained
    policy = trained.policy
    needed = policy_spec(trained.config, spec)
    if (needed.observations, needed.action) != (policy.spec.observations, policy.spec.action):
        raise UserError(
            f"The policy does not fit this env. It was trained on {policy.spec},"
            f" and the env has {needed}."
        )
    require_same_spaces(needed, policy.spec, "The policy")
    known = replace(spec, teams=trained.spec.teams, is_competitive=trained.spec.is_competitive)
    return LivePolicy(trained.config, known, policy, actor=policy)


def factory_for(config: Config, trust: bool = False, is_watched: bool = False) -> EnvFactory:
    return EnvFactory(config, prepare_process(config), trust, is_watched=is_watched)


def score(
    envs: EnvFactory, policies: Mapping[str, Playable], names: Sequence[str] = ()
) -> dict[str, Evaluation]:
    """Of these, or of all. On fresh episodes: never those that chose the best policy."""
    opponents = FixedOpponents(envs.config, envs.trust)
    evaluations = {}
    with open_stage(envs, policies, Stream.FINAL_EVALUATION) as stage:
        opponents.fit(stage.ours)
        if envs.config.eval.opponents and not stage.has_teams:
            logger.warning("All of the agents are on one team, so eval.opponents have no part.")
        for name in names or policies:
            role = stage.roles[name]
            is_competitive = policies[name].spec.is_competitive or envs.config.eval.opponents
            if is_competitive and stage.has_teams and not envs.is_watched:
                teams = stage.teams_of(role)
                evaluations[name] = stage.evaluator.results(
                    role, stage.ours, opponents.sides, teams
                )
            else:
                evaluations[name] = stage.evaluator.score(role, stage.ours)
    return evaluations


def film(envs: EnvFactory, policies: Mapping[str, Playable]) -> bytes | None:
    """A GIF, or None if the env cannot draw."""
    config = envs.config
    env_parameters = inspect.signature(locate(config.env.target, "env")).parameters
    if config.env.in_unity or "render" not in env_parameters:
        return None
    with open_stage(envs, policies, Stream.FILM, render=True) as stage:
        name = next(iter(policies))
        ours = stage.ours[stage.roles[name]]
        manner = (stage.evaluator.seed, ours.config.eval.deterministic)
        turns = play(stage.as_seen_by(name), ours.new_controller(), *manner)
        return make_film((step for step, _ in turns), cast(Drawable, stage.env))


def record(envs: EnvFactory, policies: Mapping[str, Playable], name: str) -> tuple[Pairs, EnvSpec]:
    """Single steps with their features, so that a clone may stack or chunk them as it likes."""
    with open_stage(envs, policies, Stream.RECORDING) as stage:
        env = stage.as_seen_by(name)
        ours = stage.ours[stage.roles[name]]
        config = ours.config
        controller = ours.new_controller()
        features = build_views(config, env.spec).features
        spec = features.spec if features else env.spec
        turns = play(env, controller, stage.evaluator.seed, config.eval.deterministic)
        limits = (config.env.n_evaluator_episode, config.eval.max_episode_steps)
        return recording.record(turns, controller, spec, *limits), spec
