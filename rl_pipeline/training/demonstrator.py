"""Demonstrations as the loop's source."""

import logging
from collections.abc import Collection, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rl_pipeline.algos.cloning import Examples
from rl_pipeline.config.errors import UserError
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.envs.roles import ONLY_ROLE
from rl_pipeline.envs.views import View
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.checks import check_rollout_size
from rl_pipeline.training.chunks import chunk_mask
from rl_pipeline.training.collector import Collected
from rl_pipeline.utils.state import Stateful, fingerprint

MOST_HELD_OUT = 10_000  # more would only slow each update's measure of them

logger = logging.getLogger(__name__)


class Demonstrator(Stateful):
    """A `Source` and `Feed` of demonstrated pairs. It shows each once before any again."""

    saved = ("_generator", "_queue", "_fingerprint")
    can_be_saved = True

    def __init__(
        self,
        pairs: Pairs,
        frame_stack: View | None,
        horizon: int,
        held_out: float,
        policy: Policy,
        n_sample: int,
        generator: torch.Generator,
    ) -> None:
        self._pairs = pairs
        self._horizon = horizon
        self._device = policy.device
        self._n_sample = n_sample
        self._generator = generator
        stacked = pairs if frame_stack is None else pairs.seen_through(frame_stack)
        self._observations = stacked.observations
        actions = (pairs.actions.continuous, pairs.actions.discrete)
        self._fingerprint = fingerprint([pairs.lengths, *actions, pairs.mask])
        check_rollout_size(policy.spec, n_sample, memory_size=0)
        is_allowed = pairs.is_allowed(policy.spec.action.branches)
        self.counts = {
            "demo_pairs": len(is_allowed),
            "demo_pairs_masked": int((~is_allowed).sum()),
        }

        rows = self._shuffled_by_episode(
            _window_starts(pairs.lengths, is_allowed & ~pairs.is_blank, horizon)
        )
        if not len(rows):
            raise UserError(
                f"None of the {len(is_allowed):,} pairs can be learnt from: each needs an action"
                f" that its mask allows, and env.horizon_steps={horizon} steps left in its episode."
            )
        count = min(int(np.ceil(held_out * len(rows))), MOST_HELD_OUT, len(rows) - 1)
        self._held_out = self._batch(rows[:count])
        self._rows = rows[count:]
        self._queue = self._rows[:0]
        self.has_masks = not pairs.mask.all()
        if blank_parts := policy.inputs.blank_parts():
            seen = policy.inputs.measure(self._observations, self._rows)
            policy.inputs.merge({name: seen[name] for name in blank_parts})

        logger.info(
            f"Cloning from {len(is_allowed):,} pairs in {len(pairs.lengths):,} episodes,"
            f" with {count:,} held out."
        )
        if masked := self.counts["demo_pairs_masked"]:
            logger.warning(f"{masked:,} pairs have an action that their mask forbids: skipped.")
        if blank := np.count_nonzero(pairs.is_blank):
            logger.warning(f"{blank:,} pairs were recorded with no action: skipped.")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["fingerprint"] != self._fingerprint:
            raise UserError(
                "The demonstrations have changed since this run began, so it cannot be resumed."
                " To go on from its weights, use init_from=RUN."
            )
        super().load_state_dict(state)

    def collect(self, finished: Collection[str] = ()) -> dict[str, Collected]:
        started = perf_counter()
        passes = [
            self._rows[torch.randperm(len(self._rows), generator=self._generator).numpy()]
            for _ in range(len(self._queue), self._n_sample, len(self._rows))
        ]
        rows, self._queue = np.split(np.concatenate([self._queue, *passes]), [self._n_sample])
        examples = Examples(self._batch(rows), self._held_out)
        return {ONLY_ROLE: Collected(examples, len(rows), env_seconds=perf_counter() - started)}

    def _shuffled_by_episode(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Neighbouring steps are nearly the same, so a held-out pair's neighbours must be too."""
        lengths = self._pairs.lengths
        place = torch.randperm(len(lengths), generator=self._generator).numpy()
        return rows[np.argsort(np.repeat(place, lengths)[rows], kind="stable")]

    def _batch(self, rows: NDArray[np.int64]) -> Batch:
        def tensor(array: Any) -> torch.Tensor:
            return torch.from_numpy(array).to(self._device)

        window = rows[:, np.newaxis] + np.arange(self._horizon)
        actions = self._pairs.actions
        unused = torch.zeros(len(rows), device=self._device)
        return Batch(
            {name: tensor(part[rows]) for name, part in self._observations.items()},
            tensor(chunk_mask(self._pairs.mask[rows], self._horizon)),
            Action(*(tensor(a[window]).flatten(1) for a in (actions.continuous, actions.discrete))),
            *(unused, unused, unused, unused),
        )


def _window_starts(
    lengths: NDArray[np.int64], is_allowed: NDArray[np.bool_], horizon: int
) -> NDArray[np.int64]:
    """The rows from which `horizon` allowed actions follow within one episode."""
    rows = np.arange(len(is_allowed))
    rows = rows[rows + horizon <= np.repeat(lengths.cumsum(), lengths)]
    return rows[is_allowed[rows[:, np.newaxis] + np.arange(horizon)].all(axis=1)]
