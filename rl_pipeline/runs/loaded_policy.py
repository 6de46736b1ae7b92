"""`load_policy`: a trained policy that plays one agent from raw observations."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UnnamedPolicyError, UntrustedRunError, UserError
from rl_pipeline.config.schema import POCASettings, SACSettings
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import Decisions, Observations, PartSpec, Step
from rl_pipeline.envs.gym.batch import MASK_KEY, flat_mask
from rl_pipeline.envs.gym.parts import AnyObservations, Stacked, can_be_reshaped, values_at
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.runs.locating import RunPath
from rl_pipeline.runs.saved import open_policy
from rl_pipeline.training.checks import is_finite
from rl_pipeline.training.trained import SavedRun


class ActBatch(NamedTuple):
    """What a policy makes of N observations."""

    actions: Any  # as a vector env takes them or, outside Gymnasium, (continuous, discrete)
    values: NDArray[np.float32] | None  # [N]; None if the run did not train the policy's critic
    log_probs: NDArray[np.float32]  # [N] of the actions as they were sampled, before clipping


class LoadedPolicy:
    """A trained policy that plays in the env's own terms: one agent, or a batch of them."""

    def __init__(self, saved: SavedRun) -> None:
        self._controller = saved.new_controller()
        self._generator = saved.new_generator()
        self._spec = spec = saved.spec
        self._warned: set[str] = set()
        self._spaces = Spaces(spec.spaces, self._warn) if spec.spaces else None
        config = saved.config
        features = config.env.features
        self._has_features = features is not None
        self._has_chunks = config.env.horizon_steps > 1
        self._has_critic = not (config.demos or isinstance(config.algo, POCASettings | SACSettings))
        self._needed = build(features, "env.features").fields if features else spec.observations

    def reset(self, which: Any = None) -> None:
        """Call at the start of each episode, to forget the last one.

        For a batch, `which` is true for the rows that start anew. By default they all do.
        """
        if which is not None and np.asarray(which).dtype != np.bool_:
            raise UserError(
                "reset() takes one boolean for each row, such as terminated | truncated."
            )
        self._controller.forget(None if which is None else np.flatnonzero(which))

    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The action for one raw observation. `mask` is true for the choices that are allowed.

        A Gymnasium policy takes and gives values of the env's spaces. Any other takes a dict of
        named fields and gives (continuous, discrete) arrays.
        """
        self._observe([observation], None if mask is None else [mask])
        actions = self._controller.act(None if deterministic else self._generator)
        if self._spaces:
            return self._spaces.decode(actions)[0]
        return actions.continuous[0], actions.discrete[0]

    def act_batch(
        self, observations: Any, masks: Any = None, deterministic: bool = True
    ) -> ActBatch:
        """`act` for N agents, with values and log-probabilities. Each row keeps its own memory.

        `observations` is a list of N, or is stacked as a vector env gives it.
        """
        if isinstance(observations, list | np.ndarray) and not len(observations):
            raise UserError("act_batch() needs at least one observation.")
        if self._has_chunks:
            raise UserError(
                "A policy with action chunks has no log-probability for one step: use act()."
            )
        controller = self._controller
        self._observe(
            observations if isinstance(observations, list) else Stacked(observations), masks
        )
        values = None
        if self._has_critic:
            agents = controller.waiting.agents
            memory = controller.memory_of(agents)
            memory = np.zeros((len(agents), 0), np.float32) if memory is None else memory
            values = controller.policy.estimate_values(controller.waiting.observations, memory)
        actions = controller.act(None if deterministic else self._generator)
        assert controller.latest_choice is not None
        log_probs = controller.latest_choice.log_prob
        if self._spaces:
            return ActBatch(self._spaces.decode_stacked(actions), values, log_probs)
        return ActBatch((actions.continuous, actions.discrete), values, log_probs)

    def _observe(self, observations: AnyObservations, masks: Any) -> None:
        parts = self._spaces.encode(observations) if self._spaces else self._batch(observations)
        counts = {len(part) for part in parts.values()}
        if masks is None and self._spec.action.branches:
            masks = _masks_in(observations)
        if masks is None and self._spec.has_masks:
            self._warn("This policy was trained with action masks, but act() was given none.")
        if len(counts | ({len(masks)} if masks is not None else set())) > 1:
            raise UserError("The parts of the observations, and any masks, differ in their rows.")
        for name, part in parts.items():
            if not is_finite(part):
                raise UserError(f"The {name} holds NaN or infinity.")
        allowed = None if masks is None else np.array([flat_mask(mask) for mask in masks])
        agents = np.arange(counts.pop())
        decisions = Decisions(agents, parts, np.zeros(len(agents), np.float32), allowed)
        self._controller.observe(Step(decisions))

    def _batch(self, observations: AnyObservations) -> Observations:
        for fields in _holders(observations):
            missing = [n for n in self._needed if not (isinstance(fields, Mapping) and n in fields)]
            if missing:
                raise UserError(f"The observation should be a dict that has {', '.join(missing)}.")
        parts = self._spec.observations
        return {
            name: np.stack(
                [
                    self._part(name, row, parts[name])
                    for row in values_at((name,), observations, name)
                ]
            )
            for name in self._needed
        }

    def _part(self, name: str, given: Any, part: PartSpec) -> NDArray[Any]:
        values = np.asarray(given)
        if values.shape != part.shape:
            message = f"The {name} has shape {values.shape}, and in training it was {part.shape}."
            if can_be_reshaped(values.shape, part.shape):
                values = values.reshape(part.shape)
            elif self._has_features:  # which may well take a list of any length
                self._warn(message)
            else:
                raise UserError(message)
        if part.dtype == "uint8":
            top = 1 if values.dtype.kind == "f" else 255  # floats are as Unity's are
            if not ((values >= 0) & (values <= top)).all():
                raise UserError(f"The {name} should be floats from 0 to 1, or bytes.")
            values = (255 / top * values).round().astype(np.uint8)
        elif values.dtype == np.uint8 and part.layout and values.max(initial=0) > 1:
            self._warn(f"The {name} holds bytes, and in training it was floats.")
        return values

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=4)


def _holders(observations: AnyObservations) -> Sequence[Any]:
    """Each agent's observation, or the one that they are stacked in."""
    return [observations.values] if isinstance(observations, Stacked) else observations


def _masks_in(observations: AnyObservations) -> Sequence[Any] | None:
    if all(isinstance(each, Mapping) and MASK_KEY in each for each in _holders(observations)):
        return values_at((MASK_KEY,), observations, MASK_KEY)
    return None


def load_policy(run: RunPath, *, name: str | None = None, trust: bool = False) -> LoadedPolicy:
    """The best policy of a run folder, or the one in a checkpoint file, on the CPU.

    `name` chooses among several. A run that uses your own features or encoder needs
    `trust=True`, since loading imports them.
    """
    try:
        return LoadedPolicy(open_policy(run, trust, name))
    except UnnamedPolicyError as error:
        raise UserError(f"{error} Choose one, as in name={error.example!r}.") from None
    except UntrustedRunError as error:
        raise UserError(f"{error} If you trust the run, pass trust=True.") from None
