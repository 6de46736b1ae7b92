"""Updates that several processes make together, and the same ones made by one on their joined data.

As a program, under torchrun, it makes every case's updates over Gloo and saves what it saw.
"""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import collector_of, on_backend
from test_backends import Noise

from rl_pipeline import A2C, PPO, ActionSpec, EnvSpec, PartSpec, Policy
from rl_pipeline.algos import actor_critic
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.backends.peers import Peers
from rl_pipeline.data.batch import Batch
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.runs.distributed.collectives import LARGE
from rl_pipeline.runs.distributed.group import Group
from rl_pipeline.runs.distributed.launch import find_launch
from rl_pipeline.runs.distributed.meeting import Meeting

UPDATES = 3
N_SAMPLE = 72
AGENTS = (2, 17, 5)  # by rank, so that the rollouts are uneven
VECTOR = {"v": PartSpec((3,))}


class Case(NamedTuple):
    learn: dict
    algo: type = PPO
    model: dict = {}  # noqa: RUF012
    collect: dict = {}  # noqa: RUF012
    parts: dict = VECTOR
    is_fused: bool = True  # also


CASES = {
    "ppo": Case({}, collect={"reward_scaling": True}),
    "a2c": Case({"adv_norm": "rollout", "value_norm": True, "batch_size": 40}, A2C),
    "peak": Case(
        {"adv_norm": "peak", "recompute_adv": True, "centre_values": True, "ignore_done": True}
    ),
    "std": Case({"value_norm_type": "std", "value_clip": 0.05, "optimizer": "rmsprop"}),
    "kl_stop": Case({"target_kl": 1e-3, "learning_rate": 1e-2}),
    "reuse": Case({"reused_rollouts": 2, "batch_size": None}),
    "tiny_minibatches": Case({"batch_size": 1, "epoch_per_collect": 1}),
    "shards": Case({"batch_size": None}, collect={"n_sample": 2100}),
    "memory": Case({"batch_size": 8}, model={"memory_size": 8, "sequence_length": 8}),
    "own_critic": Case({"critic_learning_rate": 1e-3, "batch_size": 2}, is_fused=False),
    "picture": Case(
        {},
        model={"kernel_size": [3], "stride": [2]},
        parts=VECTOR | {"p": PartSpec((3, 7, 7), "uint8", layout="channels_first")},
    ),
}
VARIANTS = [
    (name, backend)
    for name, case in CASES.items()
    for backend in ("autograd", "fused")[: 1 + case.is_fused]
]


class ThreadPeers(Peers):
    """Peers that are threads of this process."""

    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier

    def gather(self, value):
        self._slots[self.rank] = pickle.dumps(value)
        self._barrier.wait()
        values = [pickle.loads(each) for each in self._slots]
        self._barrier.wait()
        return values

    def broadcast(self, value):
        return self.gather(value)[0]

    def sum(self, tensor):
        return reduce(torch.add, self.gather(tensor))


def in_threads(size, function):
    """What the function gives for each rank, when it is given its peers."""
    slots, barrier = [None] * size, threading.Barrier(size, timeout=120)

    def call(rank):
        try:
            return function(ThreadPeers(rank, slots, barrier))
        except threading.BrokenBarrierError:  # another has failed, and its error is the one to see
            return None
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(call, range(size)))


def new_algorithm(name):
    case = CASES[name]
    torch.manual_seed(0)
    model = {"encoder_hidden_size_list": [8, 8], "obs_norm": True} | case.model
    policy = Policy(EnvSpec(case.parts, ActionSpec(2, (3,))), **model)
    learn = {"batch_size": 16} | ({"epoch_per_collect": 2} if case.algo is PPO else {}) | case.learn
    collect = {"n_sample": N_SAMPLE} | case.collect
    return case.algo(policy, torch.Generator().manual_seed(1), collect=collect, learn=learn)


class Seen(NamedTuple):
    """Of one update."""

    rollout: Rollout
    steps: int  # that the update counted
    epochs: list  # each is the rows of every minibatch, as `Indices`
    metrics: dict
    state: dict


def state_of(algorithm):
    """Weights and all statistics. Adam's momenta are sums of the gradients."""
    state = algorithm.state_dict()
    return copy.deepcopy(
        {
            "policy": algorithm.policy.state_dict(),
            "rewards": state["reward_scaler"]["returns"],
            **{key: state[key] for key in ("optimizer", "critic_optimizer")},
            **{key: state[key] for key in ("returns_seen", "peak_scaler")},
        }
    )


_dealt = threading.local()


def noting_deals(deal):
    def noted(*arguments):
        _dealt.epochs.append(minibatches := deal(*arguments))
        return minibatches

    return noted


def update_together(algorithm, backend, peers):
    """`actor_critic.deal` must be `noting_deals`."""
    algorithm.peers = peers
    env = Noise(algorithm.policy.spec, AGENTS[peers.rank], has_masks=True)
    collector = collector_of(
        env, algorithm.policy, algorithm.n_sample, algorithm.bootstrap, peers=peers
    )
    seen = []
    with on_backend(backend, algorithm):
        for update in range(UPDATES):
            collected = collector.collect()
            rollout = copy.deepcopy(collected.experience)
            _dealt.epochs = []
            metrics = algorithm.update(collected.experience, Progress(0.0, update))
            seen.append(Seen(rollout, collected.steps, _dealt.epochs, metrics, state_of(algorithm)))
    return seen


def joined(rollouts):
    rollouts = copy.deepcopy(rollouts)
    for rank, rollout in enumerate(rollouts):
        rollout.columns["agent"] += rank * max(AGENTS)
    whole = Rollout.joined(rollouts, torch.device("cpu"))
    whole.importance = None
    return whole


def replaying(seen, size, patch):
    """Have each epoch's minibatches be made of the rows that the processes' had."""
    epochs = zip(*(each.epochs for each in seen), strict=True)
    starts = np.cumsum([0, *(each.rollout.steps for each in seen)])
    shuffle = Batch.shuffled_indices

    def shuffled_indices(batch, batch_size, generator):
        usual = shuffle(batch, batch_size, generator)
        if len(usual) == 1 or batch_size != size:
            return usual
        unit_of = np.arange(len(batch))
        if batch.sequences is not None:
            units, times = np.nonzero(batch.sequences >= 0)
            unit_of[batch.sequences[units, times]] = units
        minibatches = []
        for parts in zip(*next(epochs), strict=True):
            rows = [part.rows.numpy() + start for part, start in zip(parts, starts, strict=False)]
            minibatches.append(torch.from_numpy(np.unique(unit_of[np.concatenate(rows)])))
        assert sorted(torch.cat(minibatches).tolist()) == list(range(batch.units))
        sizes = [len(each) for each in torch.arange(batch.units).tensor_split(len(usual))]
        assert [len(each) for each in minibatches] == sizes
        return batch.indices_of(minibatches)

    patch.setattr(Batch, "shuffled_indices", shuffled_indices)


def check_against_one_process(name, by_rank):
    """One process learns by autograd from the joined rollouts, in the same minibatches."""
    alone = new_algorithm(name)
    inputs = alone.policy.inputs
    pending = {}
    for update, seen in enumerate(zip(*by_rank, strict=True)):
        first = seen[0]
        assert len({each.rollout.steps for each in seen}) > 1
        for other in seen[1:]:
            torch.testing.assert_close(other.state, first.state, rtol=0, atol=0)
            assert other.metrics == first.metrics

        whole = joined([each.rollout for each in seen])
        assert alone.n_sample <= whole.steps == first.steps < alone.n_sample + sum(AGENTS) + 3
        inputs.merge(pending)
        pending = inputs.measure(whole.observations, whole.complete_rows())
        inputs.merge({part: pending.pop(part) for part in inputs.blank_parts()})
        with pytest.MonkeyPatch.context() as patch:
            replaying(seen, alone.batch_size, patch)
            metrics = alone.update(whole, Progress(0.0, update))
        assert first.metrics == pytest.approx(metrics, rel=2e-4, abs=2e-5)
        torch.testing.assert_close(first.state, state_of(alone), rtol=2e-4, atol=2e-5)


def main():
    group = Group(Meeting(find_launch(), []))
    actor_critic.deal = noting_deals(actor_critic.deal)
    with group.connected(timeout=120, wants_to_stop=lambda: False):
        for size in (1, 7, LARGE + 1):
            assert group.sum(torch.full((size,), 1.0 + group.rank)).equal(torch.full((size,), 3.0))
        seen = {
            (name, backend): [
                tuple(each) for each in update_together(new_algorithm(name), backend, group)
            ]
            for name, backend in VARIANTS
        }
    Path(sys.argv[1], f"{group.rank}.pickle").write_bytes(pickle.dumps(seen))


if __name__ == "__main__":
    main()
