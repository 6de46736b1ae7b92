"""A policy at play, with all that it keeps between steps: frames, memories and chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.chunks import ChunkQueue
from rl_pipeline.envs.contract import Actions, Agents, Decisions, Env, Step, no_actions
from rl_pipeline.envs.wrappers import View
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.training.checks import check_step


class Driver:
    def __init__(
        self,
        policy: Policy,
        horizon: int = 1,
        views: Sequence[View] = (),
        actor: Actor | None = None,
    ) -> None:
        self._actor = actor or policy
        self._action = policy.spec.action
        self._views = views
        size = policy.settings.memory_size
        self._memory = AgentTable(np.float32, (size,)) if size else None
        self._chunks = ChunkQueue(self._action, horizon) if horizon > 1 else None

    def act(self, decisions: Decisions, generator: torch.Generator | None) -> Actions:
        """Sample with the generator or, given none, take the likeliest actions."""
        for view in self._views:
            seen = view(decisions.agents, decisions.observations)
            decisions = replace(decisions, observations=seen)
        if self._chunks is None:
            return self._choose(decisions, generator)
        asking = self._chunks.asking(decisions)
        self._chunks.load(asking.agents, self._choose(asking, generator))
        return self._chunks.pop(decisions.agents)

    def forget(self, agents: Agents | None = None) -> None:
        """These agents' episodes are over; by default, everyone's."""
        for view in self._views:
            view.forget(agents)
        if self._memory is not None:
            self._memory.clear(agents)
        if self._chunks is not None:
            self._chunks.forget(agents)

    def _choose(self, decisions: Decisions, generator: torch.Generator | None) -> Actions:
        if not len(decisions.agents):
            return no_actions(self._action)
        memory = None if self._memory is None else self._memory[decisions.agents]
        choice = self._actor.act(decisions.observations, decisions.mask, generator, memory)
        if self._memory is not None:
            self._memory[decisions.agents] = choice.memory
        return choice.for_env()


def play(
    env: Env, driver: Driver, seed: int, deterministic: bool
) -> Iterator[tuple[Step, Actions]]:
    """Every step from a reset on, without end, and the answer that it is about to get."""
    generator = None if deterministic else torch.Generator().manual_seed(seed)
    driver.forget()
    step = env.reset(seed)
    while True:
        check_step(step, env.spec)
        for gone in step.gone():
            driver.forget(gone)
        actions = driver.act(step.decisions, generator)
        yield step, actions
        step = env.step(actions)
