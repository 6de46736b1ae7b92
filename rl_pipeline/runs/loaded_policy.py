"""`load_policy`: a trained policy that plays one agent from raw observations."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UnnamedPolicyError, UntrustedRunError, UserError
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import Decisions, Observations, PartSpec, Step
from rl_pipeline.envs.gym.batch import MASK_KEY, flat_mask
from rl_pipeline.envs.gym.parts import can_be_reshaped
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.runs.saved import RunPath, open_policy
from rl_pipeline.training.checks import is_finite
from rl_pipeline.training.trained import SavedRun

ONE_AGENT = np.zeros(1, np.int64)


class LoadedPolicy:
    """A trained policy that plays one agent, in the env's own terms."""

    def __init__(self, saved: SavedRun) -> None:
        self._controller = saved.new_controller()
        self._generator = saved.new_generator()
        self._spec = spec = saved.spec
        self._warned: set[str] = set()
        self._spaces = Spaces(spec.spaces, self._warn) if spec.spaces else None
        features = saved.config.env.features
        self._has_features = features is not None
        self._needed = build(features, "env.features").fields if features else spec.observations

    def reset(self) -> None:
        """Call at the start of each episode, to forget the last one."""
        self._controller.forget()

    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The action for one raw observation. `mask` is true for the choices that are allowed.

        A Gymnasium policy takes and gives values of the env's spaces. Any other takes a dict of
        named fields and gives (continuous, discrete) arrays.
        """
        if mask is None and isinstance(observation, Mapping) and self._spec.action.branches:
            mask = observation.get(MASK_KEY)
        if mask is None and self._spec.has_masks:
            self._warn("This policy was trained with action masks, but act() was given none.")
        parts = self._spaces.encode([observation]) if self._spaces else self._batch(observation)
        for name, part in parts.items():
            if not is_finite(part):
                raise UserError(f"The {name} holds NaN or infinity.")
        allowed = None if mask is None else flat_mask(mask)[np.newaxis]
        decisions = Decisions(ONE_AGENT, parts, np.zeros(1, np.float32), allowed)
        self._controller.observe(Step(decisions))
        actions = self._controller.act(None if deterministic else self._generator)
        if self._spaces:
            return self._spaces.decode(actions)[0]
        return actions.continuous[0], actions.discrete[0]

    def _batch(self, fields: Mapping[str, Any]) -> Observations:
        missing = [n for n in self._needed if not (isinstance(fields, Mapping) and n in fields)]
        if missing:
            raise UserError(f"The observation should be a dict that has {', '.join(missing)}.")
        parts = self._spec.observations
        return {name: self._part(name, fields[name], parts[name]) for name in self._needed}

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
        return values[np.newaxis]

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=3)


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
