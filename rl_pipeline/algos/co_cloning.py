"""Cloning beside PPO or A2C: after each update, some passes over the recordings."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rl_pipeline.algos import losses
from rl_pipeline.algos.schedules import END, START, Progress, batch_size_at, value_at
from rl_pipeline.backends.base import Backend, Loss, LossSettings, Metrics
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.config.signal_schema import CoCloningSettings
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.data.links import NO_ROW, cut_into_sequences
from rl_pipeline.models.distribution import Action
from rl_pipeline.models.memory import Memory
from rl_pipeline.models.policy import Policy
from rl_pipeline.utils.state import Stateful

ROWS_AT_ONCE = 2048
# The policy gradient with an advantage of 1 is the gradient of the log-likelihood.
LIKELIHOOD = LossSettings(
    value_weight=0.0, entropy_weight=0.0, standardises_advantages=False, value_heads=(0, 0)
)


class CoCloning(Stateful):
    """Minimises the recorded actions' negative log-likelihood, with an optimizer of its own.

    Its strength scales its learning rate, since Adam would undo a weight on its loss.
    """

    saved = ("optimizer", "generator")

    def __init__(
        self,
        policy: Policy,
        settings: CoCloningSettings,
        pairs: Pairs,
        usable: NDArray[np.bool_],
        beside: Optimizer,  # the algorithm's
        epochs: int,  # likewise
        generator: torch.Generator,
    ) -> None:
        self.policy = policy
        self.settings = settings
        self.generator = generator
        self.env_steps = 0  # of the run, which the algorithm counts on
        self.optimizer = Optimizer(policy, beside.parameters, beside.settings)
        self._full_rate = value_at(beside.settings.learning_rate, START)
        self._epochs = settings.epoch_per_collect or epochs
        self._batch_size = settings.batch_size or batch_size_at(beside.settings.batch_size, END)
        self._links = pairs.links()
        self._batch = _batch_of(pairs, usable, policy)

    def strength(self, progress: Progress) -> float:
        steps = self.settings.steps
        faded = progress.fraction if steps is None else self.env_steps / (steps or math.inf)
        return self.settings.strength * max(1 - faded, 0.0)

    def update(self, backend: Backend, progress: Progress) -> dict[str, float]:
        """After the algorithm's own update."""
        strength = self.strength(progress)
        if not strength:
            return {"cloning/strength": 0.0}
        self.optimizer.learning_rate = strength * self._full_rate
        batch = self._with_memories()
        loss = Loss(self._loss, LIKELIHOOD)
        seen = []
        for _ in range(self._epochs):
            left = self.settings.samples_per_update or len(batch)
            for minibatch in batch.shuffled_indices(self._batch_size, self.generator):
                seen.append(backend.compute_gradient(batch, minibatch, loss)["loss/policy"])
                backend.optimizer_step(self.optimizer)
                left -= len(minibatch.rows)
                if left <= 0:
                    break
        return {"cloning/strength": strength, "cloning/loss": float(sum(seen)) / len(seen)}

    def _loss(self, minibatch: Batch) -> tuple[Tensor, Metrics]:
        distribution = self.policy.distribution(*minibatch.inputs)
        if distribution.is_squashed:
            log_prob = distribution.closeness(minibatch.action)
        else:
            log_prob = distribution.log_prob(minibatch.action)
        loss = losses.policy_gradient_loss(log_prob, minibatch.advantage)
        return loss, {"loss/policy": loss.detach()}

    @torch.no_grad()
    def _with_memories(self) -> Batch:
        """Each sequence starts from what the present policy remembers of its episode so far."""
        batch = self._batch
        if batch.memory is None or batch.sequences is None:
            return batch
        state = batch.memory.state
        sequences = batch.sequences
        sequence_at = np.zeros(len(batch), np.int64)
        sequence_at[sequences[:, 0]] = np.arange(len(sequences))
        following = np.append(self._links, NO_ROW)[sequences[:, -1]]  # the next one's first row
        due = np.flatnonzero(~np.isin(sequences[:, 0], following))
        with self.policy.eval_mode():
            while len(due := due[following[due] != NO_ROW]):  # which are all of full length
                for some in np.array_split(due, sequences[due].size // ROWS_AT_ONCE + 1):
                    if len(some):
                        rows = torch.from_numpy(sequences[some].T.flatten()).to(state.device)
                        steps = batch.take(rows, torch.full(sequences.shape[1:], len(some)))
                        after = self.policy.remember(steps.observations, steps.memory)
                        state[following[some]] = after
                due = sequence_at[following[due]]
        return batch


def _batch_of(pairs: Pairs, usable: NDArray[np.bool_], policy: Policy) -> Batch:
    """A pair that cannot be used has an advantage of 0, so a memory still passes through it."""

    def tensor(array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(policy.device)

    unused = tensor(np.zeros(len(usable), np.float32))
    batch = Batch(
        policy.as_tensors(pairs.observations),
        tensor(pairs.mask | ~usable[:, np.newaxis]),
        Action(tensor(pairs.actions.continuous), tensor(pairs.actions.discrete)),
        log_prob=unused,
        value=unused,
        advantage=tensor(usable).float(),
        returns=unused,
    )
    model = policy.settings
    if not model.memory_size:
        return batch
    memory = Memory(unused.new_zeros(len(usable), model.memory_size))
    sequences = cut_into_sequences(pairs.links(), model.sequence_length)
    return replace(batch, memory=memory, sequences=sequences)
