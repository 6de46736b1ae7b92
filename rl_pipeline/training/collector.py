"""Playing the policy in the env until a rollout is full."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol

import torch

from rl_pipeline.algos.learner import Algorithm
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.contract import Actions, Decisions, Env, Outcome, Statistic, Step, no_actions
from rl_pipeline.envs.wrappers import can_be_restored
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.models.scaling import Measurements
from rl_pipeline.training.checks import check_rollout_size, check_step
from rl_pipeline.utils.state import pack


@dataclass
class Collected:
    """What one update learns from, and what happened while it was gathered."""

    experience: Any  # a Rollout or, for cloning, Examples
    steps: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)
    reward_terms: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # sums
    lessons_left: int = 0  # until the env is the task itself
    env_seconds: float = 0.0
    inference_seconds: float = 0.0  # choosing actions and storing them


class Source(Protocol):
    @property
    def can_be_saved(self) -> bool: ...

    @property
    def has_masks(self) -> bool:
        """Whether any choice has been forbidden so far."""

    def collect(self) -> Collected: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...


class Collector:
    def __init__(
        self,
        env: Env,
        policy: Policy,
        algorithm: Algorithm,
        generator: torch.Generator,
        seed: int,
        actor: Actor | None = None,
    ) -> None:
        self.env = env
        self.policy = policy
        self.actor = actor or policy
        self.n_sample = algorithm.n_sample
        self.generator = generator
        first = env.reset(seed)
        check_step(first, env.spec)
        self._waiting = first.decisions
        self._unseen: Measurements = {}  # by the policy's observation statistics
        self._is_collecting = False
        self.has_masks = False
        # Beyond n_sample: the last step's overshoot, and a row to bootstrap each agent from.
        capacity = self.n_sample + 2 * len(first.decisions.agents)
        check_rollout_size(env.spec, capacity, policy.settings.memory_size)
        bootstrap = getattr(algorithm, "bootstrap", None)
        self._rollout = Rollout(env.spec, capacity, policy.settings.memory_size, bootstrap)

    def collect(self) -> Collected:
        """At least `n_sample` complete steps. The rollout is overwritten by the next call."""
        started, rollout, self._is_collecting = perf_counter(), self._rollout, True
        # Statistics move between rollouts, so one policy both collects each and learns from it.
        self.policy.inputs.merge(self._unseen)
        self._unseen = {}
        rollout.clear()
        collected = Collected(rollout)
        with self.policy.eval_mode():
            while rollout.steps < self.n_sample:
                actions = self._act()
                before_env = perf_counter()
                step = self.env.step(actions)
                collected.env_seconds += perf_counter() - before_env
                self._store(step)
                collected.outcomes += step.outcomes
                collected.statistics += step.statistics
                for name, total in step.reward_terms.items():
                    collected.reward_terms[name] += total
        rollout.close(self._waiting)

        inputs, rows = self.policy.inputs, rollout.complete_rows()
        self._unseen = inputs.measure(rollout.observations, rows)
        # Except at first: a new policy all but ignores its inputs, so no harm is done, and an
        # update on raw observations could do a lot.
        inputs.merge({name: self._unseen.pop(name) for name in inputs.blank_parts()})
        self.has_masks = self.has_masks or not rollout["mask"][rows].all()
        collected.steps, self._is_collecting = rollout.steps, False
        collected.inference_seconds = perf_counter() - started - collected.env_seconds
        return collected

    @property
    def can_be_saved(self) -> bool:
        """In mid-rollout it cannot be saved exactly, so an exact save from earlier stands."""
        return not (self._is_collecting and can_be_restored(self.env))

    def start_afresh(self) -> None:
        """Abandon the episodes under way."""
        self._rollout.drop(None)
        self._store(self.env.reset(int(torch.randint(2**31, (), generator=self.generator))))

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            "generator": self.generator.get_state(),
            "unseen": self._unseen,
            "episodes": None,
        }
        if can_be_restored(self.env):
            waiting = {name: getattr(self._waiting, name) for name in Decisions.__slots__}
            state["episodes"] = pack({"env": self.env, "rows": self._rollout, "waiting": waiting})
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generator.set_state(state["generator"])
        self._unseen = dict(state["unseen"])
        if episodes := state["episodes"]:
            self.env.load_state_dict(episodes["env"])  # type: ignore[attr-defined]
            self._rollout.load_state_dict(episodes["rows"])
            self._waiting = Decisions(**_as_arrays(episodes["waiting"]))

    def _act(self) -> Actions:
        waiting = self._waiting
        if not len(waiting.agents):
            return no_actions(self.env.spec.action)
        memory = self._rollout.memory_of(waiting.agents)
        choice = self.actor.act(waiting.observations, waiting.mask, self.generator, memory)
        self._rollout.add(waiting, choice)
        return choice.for_env()

    def _store(self, step: Step) -> None:
        check_step(step, self.env.spec)
        if step.endings is not None:
            self._rollout.end(step.endings)
        if step.dropped is not None:
            self._rollout.drop(step.dropped)
        self._rollout.give_reward(step.decisions.agents, step.decisions.reward)
        self._waiting = step.decisions


def _as_arrays(packed: Any) -> Any:
    if isinstance(packed, Mapping):
        return {key: _as_arrays(item) for key, item in packed.items()}
    return None if packed is None else packed.numpy()
