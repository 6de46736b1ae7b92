"""A policy at play, with all that it keeps between steps."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    Actions,
    Agents,
    Decisions,
    Endings,
    Env,
    Observations,
    Step,
    no_actions,
)
from rl_pipeline.envs.views import Views
from rl_pipeline.models.policy import Actor, Choice, Policy
from rl_pipeline.training.checks import check_decisions, check_endings
from rl_pipeline.training.chunks import ChunkQueue, single_step
from rl_pipeline.utils.state import pack, unpack


class Controller:
    """Plays one policy for any number of agents: in training, in evaluation, or as an opponent.

    It holds each agent's features, frame stack, memory and chunk of actions. Call `observe` with
    each step of the env, and then `act`. If it has a rollout, it records what happens there.
    """

    def __init__(
        self,
        policy: Policy,
        views: Views | None = None,
        horizon: int = 1,
        actor: Actor | None = None,
    ) -> None:
        """`horizon` is the length of a chunk. `actor` is a backend that acts for the policy."""
        self.policy = policy
        self.rollout: Rollout | None = None
        self.actor = actor or policy
        self.views = views or Views()
        self._spec = single_step(policy.spec, horizon)  # what the env must give after the views
        self._chunks = ChunkQueue(self._spec.action, horizon) if horizon > 1 else None
        size = policy.settings.memory_size
        self._memory = AgentTable(np.float32, (size,)) if size else None
        # Those for whom the policy must choose next, and what it will see.
        self.waiting = Decisions(np.empty(0, np.int64), {}, np.empty(0, np.float32))
        self.latest_choice: Choice | None = None
        self.latest_frame: Observations = {}  # of all who must act: after features, not stacked

    def observe(self, step: Step) -> None:
        """Take in a step: who ended, who was dropped, and who must act."""
        if step.endings is not None:
            self._end(step.endings)
        if step.dropped is not None:
            self.forget(step.dropped)

        decisions = step.decisions
        self.latest_frame = decisions.observations
        if self.views.changes_observations:
            self.latest_frame, seen = self.views.apply(decisions.agents, decisions.observations)
            decisions = replace(decisions, observations=seen)
        check_decisions(decisions, self._spec)
        if self._chunks is not None:
            decisions = self._chunks.needing_a_chunk(decisions)
        if self.rollout is not None:
            self.rollout.give_reward(decisions)
        self.waiting = decisions

    def act(self, generator: torch.Generator | None) -> Actions:
        """Answer the last step: sample with the generator or, given none, take the mode."""
        actions = self._choose(generator)
        return actions if self._chunks is None else self._chunks.next_actions(actions)

    def forget(self, agents: Agents | None = None) -> None:
        """These agents' episodes are over; by default, everyone's."""
        self.views.forget(agents)
        if self._memory is not None:
            self._memory.clear(agents)
        if self._chunks is not None:
            self._chunks.forget(agents)
        if self.rollout is not None:
            self.rollout.drop(agents)

    def memory_of(self, agents: Agents) -> NDArray[np.float32] | None:
        return None if self._memory is None else self._memory[agents]

    def state_dict(self) -> dict[str, Any]:
        waiting = {name: getattr(self.waiting, name) for name in Decisions.__slots__}
        del waiting["info"]  # which only the reward reads
        return pack(self._stateful_parts() | {"waiting": waiting})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            unpack(state[name], like=part)
        waiting = dict(state["waiting"])
        observations = {name: part.numpy() for name, part in waiting.pop("observations").items()}
        arrays = {name: each.numpy() for name, each in waiting.items() if each is not None}
        self.waiting = Decisions(observations=observations, **arrays)

    def _stateful_parts(self) -> dict[str, Any]:
        return {
            "features": self.views.features,
            "frame_stack": self.views.frame_stack,
            "chunks": self._chunks,
            "memory": self._memory,
        }

    def _end(self, endings: Endings) -> None:
        if self.views.changes_observations and endings.observations:
            _, seen = self.views.apply(endings.agents, endings.observations)
            endings = replace(endings, observations=seen)
        check_endings(endings, self._spec)
        if self.rollout is not None:
            if self._chunks is not None:
                endings = self._chunks.with_chunk_rewards(endings)
            self.rollout.end(endings, self.memory_of(endings.agents))
        self.forget(endings.agents)

    def _choose(self, generator: torch.Generator | None) -> Actions:
        waiting = self.waiting
        if not len(waiting.agents):
            return no_actions(self.policy.spec.action)
        memory = self.memory_of(waiting.agents)
        choice = self.actor.act(waiting.observations, waiting.mask, generator, memory)
        self.latest_choice = choice
        if self.rollout is not None:
            self.rollout.add(waiting, choice, memory)
        if self._memory is not None:
            self._memory[waiting.agents] = choice.memory
        return choice.for_env()


def play(
    env: Env, controller: Controller, seed: int, deterministic: bool
) -> Iterator[tuple[Step, Actions]]:
    """Every step from a reset on, without end, and the actions that it is about to get."""
    generator = None if deterministic else torch.Generator().manual_seed(seed)
    controller.forget()
    step = env.reset(seed)
    while True:
        controller.observe(step)
        actions = controller.act(generator)
        yield step, actions
        step = env.step(actions)
