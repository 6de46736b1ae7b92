"""Opening the envs that a config names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import gymnasium

from rl_pipeline.config.env_schema import RoleSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.parameters import Value
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import Env, EnvSpec
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.roles import MultiEnv, OneRole, OnlyRole
from rl_pipeline.training.evaluation import copies_for
from rl_pipeline.training.seeding import Stream, seed_for
from rl_pipeline.utils.wandb_logs import catching_logs

ENV_MEMBERS = ("spec", "copies", "reset", "step", "close")


@dataclass
class EnvFactory:
    """Opens a run's envs: one to train in, one to evaluate in, and so on."""

    config: Config
    threads: int
    trust: bool = False  # whether the runs in env.others may load their own code
    player_logs: Path | None = None
    wants_to_stop: Callable[[], bool] = lambda: False
    is_watched: bool = False
    trained: EnvSpec | None = None  # what the policy was trained on, unless it is new
    has_opened_one: bool = False
    on_pause: Callable[[], None] = lambda: None  # set once there is a policy to save

    @contextmanager
    def open(
        self,
        stream: Stream,
        copies: int | None = None,  # None: as many as an evaluation uses
        *,
        env_steps: int = 0,  # already made, in a resumed run
        parameters: Mapping[str, Value] | None = None,  # None: those of the last lessons
        render: bool = False,
        info_keys: Sequence[str] = (),  # that the reward reads
    ) -> Iterator[Env]:
        settings = self.config.env
        if copies is None:
            copies = copies_for(settings.n_evaluator_episode, max(settings.evaluator_env_num, 1))
        host = Host(
            seed=seed_for(self.config, stream, env_steps),
            threads=self.threads,
            parameters=parameters,
            log_prefix=self.player_logs and _unused_prefix(self.player_logs, stream.name.lower()),
            wants_to_stop=self.wants_to_stop,
            on_pause=lambda: self.on_pause(),
            is_watched=self.is_watched,
            trained=self.trained,
            behaviors=self.config.listed_behaviors,
            trust=self.trust,
            has_run_before=self.has_opened_one,
            info_keys=info_keys,
        )
        env = build(settings, "env", copies=copies, render=render, host=host)
        _require_contract(env, settings.target)
        self.has_opened_one = True
        with closing(env), catching_logs():
            yield env


def roles_of(env: Env, config: Config) -> MultiEnv:
    """A user's own class has one role, even if it is built on one of ours."""
    has_roles = isinstance(config.env, RoleSettings)
    return env.roles if has_roles and isinstance(env, OneRole) else OnlyRole(env)


def _unused_prefix(folder: Path, name: str) -> Path:
    """So that the logs of an earlier start, which may say why it ended, are not overwritten."""
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    return folder / next(each for each in names if not any(folder.glob(f"{each}-*")))


def _require_contract(env: Any, target: str) -> None:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        env.close()
        module, _, name = target.rpartition(".")
        raise UserError(f"{target} is a Gymnasium env, so use env=gym env.env_id={module}:{name}")
    missing = [name for name in ENV_MEMBERS if not hasattr(env, name)]
    if missing or not isinstance(env.spec, EnvSpec):
        raise UserError(
            f"{target} is not an rl_pipeline.Env: it lacks {', '.join(missing) or 'an EnvSpec'}."
        )
