"""Playing the policies in the env until a rollout is full."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, Protocol

import torch

from rl_pipeline.algos.base import EarlyEnd
from rl_pipeline.backends.peers import ALONE, Peers
from rl_pipeline.data.rollout import Bootstrap, Rollout
from rl_pipeline.envs.contract import Actions, Outcome, Statistic, Step
from rl_pipeline.envs.host import PAUSED_SECONDS, RESTARTS
from rl_pipeline.envs.rewards.shaping import RewardShaper
from rl_pipeline.envs.roles import MultiEnv, Steps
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
    env_calls: int = 0  # each steps all of the agents that were waiting
    env_seconds: float = 0.0
    inference_seconds: float = 0.0  # choosing actions and storing them


class Source(Protocol):
    """Where the training loop gets its experience: from play, or from demonstrations."""

    @property
    def can_be_saved(self) -> bool: ...

    def collect(self, finished: Collection[str] = ()) -> Mapping[str, Collected]:
        """By role, for those that are due an update. Empty if there is no more to be had."""


class Feed(Protocol):
    """One policy's part of a `Source`."""

    @property
    def has_masks(self) -> bool:
        """Whether any choice has been forbidden so far."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...


class RoleCollector:
    """A `Feed` that plays one role: it shapes its reward, and has a controller record the play."""

    def __init__(
        self,
        shaper: RewardShaper,
        controller: Controller,
        n_sample: int,
        generator: torch.Generator,
        bootstrap: Bootstrap | None = None,
        rollout_class: type[Rollout] = Rollout,
        peers: Peers = ALONE,
    ) -> None:
        """`n_sample` and `early_end` count the steps of all the peers together."""
        self.shaper = shaper
        self.controller = controller
        self.policy = controller.policy
        self.n_sample = math.ceil(n_sample / peers.size)
        self.generator = generator
        self.has_masks = False
        self.collected: Collected | None = None  # None between rollouts
        # Each is given every step of the env, and how many steps the rollout then has.
        self.step_listeners: list[Callable[[Step, int], None]] = []
        self.early_end: EarlyEnd | None = None  # of the rollout under way
        self._peers = peers
        self._peer_seconds = 0.0  # that have been reported
        self._bootstrap = bootstrap
        self._rollout_class = rollout_class
        self._pending_statistics: Measurements = {}  # of the last rollout's observations

    @property
    def has_appeared(self) -> bool:
        return self.controller.rollout is not None

    @property
    def rollout(self) -> Rollout:
        assert self.controller.rollout is not None
        return self.controller.rollout

    @property
    def is_full(self) -> bool:
        steps = self.rollout.steps
        if steps >= self.n_sample:
            return True
        if self.early_end is None or self.collected is None:
            return False
        has_its_share = steps * self._peers.size >= self.early_end.steps
        return has_its_share and self.collected.env_calls >= self.early_end.env_calls

    def observe(self, step: Step) -> None:
        check_reward_shape(step.decisions)
        if step.endings is not None:
            check_reward_shape(step.endings)
        self._peers.note_progress()
        step = self.shaper.shape(step)
        self.controller.observe(step)
        if self.collected is not None:
            _add_up(step, self.collected)
            for listener in self.step_listeners:
                listener(step, self.rollout.steps)
        elif not self.has_appeared:
            self._make_rollout()

    def act(self) -> Actions:
        actions = self.controller.act(self.generator)
        self.shaper.note_actions(actions)
        return actions

    def forget(self) -> None:
        self.controller.forget()
        self.shaper.forget()

    def start_rollout(self, is_learning: bool) -> None:
        # Statistics move between rollouts, so one policy both collects each and learns from it.
        if is_learning:
            self.policy.inputs.merge(self._pending_statistics)
            self._pending_statistics = {}
        self.rollout.clear()
        self.collected = Collected(self.rollout)

    def finish_rollout(self) -> Collected:
        collected = self.collected
        assert collected is not None
        self.collected = None
        started = perf_counter()
        waiting = self.controller.waiting
        self.rollout.close(waiting, self.controller.memory_of(waiting.agents))
        measured = self.policy.inputs.measure(
            self.rollout.observations, self.rollout.complete_rows()
        )
        self.has_masks = self.has_masks or self.rollout.has_masked_choices()
        collected.steps = self.rollout.steps
        collected.inference_seconds += perf_counter() - started
        pauses = [each.value for each in collected.statistics if each.name == PAUSED_SECONDS]
        collected.env_seconds -= sum(pauses)  # waiting for the Editor's user is not the env's time
        if self._peers.size > 1:
            collected, measured = self._pool(collected, measured)
        self._keep_statistics(measured)
        return collected

    def state_dict(self) -> dict[str, Any]:
        """What goes on even with fresh episodes. The env, controller and rollout have their own."""
        return {
            "generator": self.generator.get_state(),
            "pending_statistics": self._pending_statistics,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generator.set_state(state["generator"])
        self._pending_statistics = dict(state["pending_statistics"])

    def _make_rollout(self) -> None:
        # Beyond n_sample: the last step's overshoot, and a row to bootstrap each agent from.
        capacity = self.n_sample + 2 * len(self.controller.waiting.agents)
        capacity += capacity // 16  # for cut-off episodes, since growing takes a second copy
        spec = self.policy.spec
        memory_size = self.policy.settings.memory_size
        check_rollout_size(spec, capacity, memory_size)
        self.controller.rollout = self._rollout_class(spec, capacity, memory_size, self._bootstrap)

    def _pool(self, own: Collected, measured: Measurements) -> tuple[Collected, Measurements]:
        """With what the other processes have seen. Waiting for their envs counts as env time."""
        peers = self._peers
        started = perf_counter()
        reports = peers.gather((replace(own, experience=None), measured))
        own.env_seconds += perf_counter() - started
        collected, everyones = zip(*reports, strict=True)
        whole = _pooled(own, collected)
        whole.statistics.append(Statistic("time/peers", peers.seconds - self._peer_seconds, "sum"))
        self._peer_seconds = peers.seconds
        return whole, self.policy.inputs.pool(everyones)

    def _keep_statistics(self, pending: Measurements) -> None:
        inputs = self.policy.inputs
        # The very first statistics apply at once: a new policy all but ignores its inputs, so no
        # harm is done, and an update on raw observations could do a lot.
        inputs.merge({name: pending.pop(name) for name in inputs.blank_parts()})
        self._pending_statistics = pending


class Collector:
    """A `Source` that steps an env, with a `RoleCollector` for each role."""

    def __init__(
        self, env: MultiEnv, roles: dict[str, RoleCollector], is_restorable: bool, patience: int
    ) -> None:
        """`roles` may grow. Once one has finished, the rest get `patience` steps to act in."""
        self.env = env
        self.roles = roles
        self._is_restorable = is_restorable
        self._patience = patience
        self._is_collecting = False

    def start(self, seed: int) -> None:
        """Abandon any episodes under way, and start new ones."""
        for role in self.roles.values():
            role.forget()
        self._observe(self.env.reset(seed))

    def restart_episodes(self) -> None:
        generator = next(iter(self.roles.values())).generator
        self.start(int(torch.randint(2**31, (), generator=generator)))

    def collect(self, finished: Collection[str] = ()) -> dict[str, Collected]:
        """A full rollout for each of some roles. The next call overwrites them.

        The roles that have `finished` go on playing, and their play is thrown away.
        """
        self._is_collecting = True
        full: list[str] = []
        silence = 0
        with ExitStack() as stack:
            for role in self.roles.values():
                stack.enter_context(role.policy.eval_mode())
            while not full and silence <= self._patience:
                playing = self._step(finished)
                learning = [name for name in playing if name not in finished]
                full = [name for name in learning if self.roles[name].is_full]
                if finished:
                    is_heard = any(
                        len(playing[name].controller.waiting.agents) for name in learning
                    )
                    silence = 0 if is_heard else silence + 1
        collected = {name: self.roles[name].finish_rollout() for name in full}
        self._is_collecting = False
        return collected

    @property
    def can_be_saved(self) -> bool:
        """In mid-rollout it cannot be saved exactly, so an exact save from earlier stands."""
        return not (self._is_collecting and self._is_restorable)

    def _step(self, finished: Collection[str]) -> dict[str, RoleCollector]:
        """Returns the roles that took part."""
        started = perf_counter()
        playing = {name: role for name, role in self.roles.items() if role.has_appeared}
        for name, role in playing.items():
            if role.collected is None or (name in finished and role.is_full):
                role.start_rollout(is_learning=name not in finished)
        actions = {name: role.act() for name, role in playing.items()}
        before_env = perf_counter()
        steps = self.env.step(actions)
        env_seconds = perf_counter() - before_env
        self._observe(steps)

        other_seconds = perf_counter() - started - env_seconds
        for role in playing.values():
            assert role.collected is not None
            role.collected.env_calls += 1
            role.collected.env_seconds += env_seconds
            role.collected.inference_seconds += other_seconds
        return playing

    def _observe(self, steps: Steps) -> None:
        for name, step in steps.items():
            self.roles[name].observe(step)


def _pooled(own: Collected, everyones: Sequence[Collected]) -> Collected:
    """With the steps and episodes of every process. The experience and times stay this one's."""
    reward_terms: Counter[str] = Counter()
    statistics = []
    restarts = []
    for each in reversed(everyones):  # so that process 0 has the last word on a `latest`
        reward_terms.update(each.reward_terms)
        statistics += each.statistics
        restarts += [seen.value for seen in each.statistics if seen.name == RESTARTS][-1:]
    if restarts:
        statistics.append(Statistic(RESTARTS, sum(restarts), "latest"))
    return replace(
        own,
        steps=sum(each.steps for each in everyones),
        outcomes=[outcome for each in everyones for outcome in each.outcomes],
        statistics=statistics,
        reward_terms=dict(reward_terms),
    )


def _add_up(step: Step, collected: Collected) -> None:
    collected.outcomes += step.outcomes
    collected.statistics += step.statistics
    for name, total in step.reward_terms.items():
        collected.reward_terms[name] += total
