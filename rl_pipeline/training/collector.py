"""Playing the policy in the env until a rollout is full."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol

import torch

from rl_pipeline.data.rollout import Bootstrap, Rollout
from rl_pipeline.envs.contract import Env, Outcome, Statistic, Step, can_be_restored
from rl_pipeline.envs.host import PAUSED_SECONDS
from rl_pipeline.envs.rewards.shaping import RewardShaper
from rl_pipeline.models.scaling import Measurements
from rl_pipeline.training.checks import check_reward_shape, check_rollout_size
from rl_pipeline.training.controller import Controller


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
    """Where the training loop gets its experience: from play, or from demonstrations."""

    @property
    def can_be_saved(self) -> bool: ...

    @property
    def has_masks(self) -> bool:
        """Whether any choice has been forbidden so far."""

    def collect(self) -> Collected: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...


class Collector:
    """A `Source` that steps an env, shapes its reward, and has a controller record the play."""

    def __init__(
        self,
        env: Env,
        shaper: RewardShaper,
        controller: Controller,
        n_sample: int,
        generator: torch.Generator,
        seed: int,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        self.env = env
        self.shaper = shaper
        self.controller = controller
        self.policy = controller.policy
        self.n_sample = n_sample
        self.generator = generator
        self.has_masks = False
        # Each is given every step of the env, and how many steps the rollout then has.
        self.step_listeners: list[Callable[[Step, int], None]] = []
        self._is_collecting = False
        self._pending_statistics: Measurements = {}  # of the last rollout's observations

        controller.observe(self._shaped(env.reset(seed)))
        # Beyond n_sample: the last step's overshoot, and a row to bootstrap each agent from.
        capacity = n_sample + 2 * len(controller.waiting.agents)
        memory_size = self.policy.settings.memory_size
        check_rollout_size(self.policy.spec, capacity, memory_size)
        self.rollout = Rollout(self.policy.spec, capacity, memory_size, bootstrap)
        controller.rollout = self.rollout

    def collect(self) -> Collected:
        """At least `n_sample` complete steps. The rollout is overwritten by the next call."""
        started = perf_counter()
        self._is_collecting = True
        # Statistics move between rollouts, so one policy both collects each and learns from it.
        self.policy.inputs.merge(self._pending_statistics)
        self._pending_statistics = {}
        self.rollout.clear()
        collected = Collected(self.rollout)
        with self.policy.eval_mode():
            while self.rollout.steps < self.n_sample:
                actions = self.controller.act(self.generator)
                before_env = perf_counter()
                self.shaper.note_actions(actions)
                step = self._shaped(self.env.step(actions))
                collected.env_seconds += perf_counter() - before_env
                self.controller.observe(step)
                _add_up(step, collected)
                for listener in self.step_listeners:
                    listener(step, self.rollout.steps)
        waiting = self.controller.waiting
        self.rollout.close(waiting, self.controller.memory_of(waiting.agents))

        self._measure_observations()
        self.has_masks = self.has_masks or self.rollout.has_masked_choices()
        self._is_collecting = False
        collected.steps = self.rollout.steps
        collected.inference_seconds = perf_counter() - started - collected.env_seconds
        pauses = [each.value for each in collected.statistics if each.name == PAUSED_SECONDS]
        collected.env_seconds -= sum(pauses)  # waiting for the Editor's user is not the env's time
        return collected

    def restart_episodes(self) -> None:
        """Abandon the episodes under way, and start new ones."""
        self.controller.forget()
        self.shaper.forget()
        seed = int(torch.randint(2**31, (), generator=self.generator))
        self.controller.observe(self._shaped(self.env.reset(seed)))

    @property
    def can_be_saved(self) -> bool:
        """In mid-rollout it cannot be saved exactly, so an exact save from earlier stands."""
        return not (self._is_collecting and can_be_restored(self.env))

    def state_dict(self) -> dict[str, Any]:
        """What goes on even with fresh episodes. The env, controller and rollout have their own."""
        return {
            "generator": self.generator.get_state(),
            "pending_statistics": self._pending_statistics,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generator.set_state(state["generator"])
        self._pending_statistics = dict(state["pending_statistics"])

    def _shaped(self, step: Step) -> Step:
        check_reward_shape(step.decisions)
        if step.endings is not None:
            check_reward_shape(step.endings)
        return self.shaper.shape(step)

    def _measure_observations(self) -> None:
        inputs = self.policy.inputs
        pending = inputs.measure(self.rollout.observations, self.rollout.complete_rows())
        # The very first statistics apply at once: a new policy all but ignores its inputs, so no
        # harm is done, and an update on raw observations could do a lot.
        inputs.merge({name: pending.pop(name) for name in inputs.blank_parts()})
        self._pending_statistics = pending


def _add_up(step: Step, collected: Collected) -> None:
    collected.outcomes += step.outcomes
    collected.statistics += step.statistics
    for name, total in step.reward_terms.items():
        collected.reward_terms[name] += total
