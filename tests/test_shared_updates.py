"""Several processes make the update that one would make from all of their steps."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hosts import Hosts, needs_hosts
from shared_updates import (
    VARIANTS,
    Seen,
    check_against_one_process,
    in_threads,
    new_algorithm,
    noting_deals,
    update_together,
)

from rl_pipeline import PartSpec
from rl_pipeline.algos import actor_critic
from rl_pipeline.models.scaling import InputScaling, SpanScaler, Standardiser
from rl_pipeline.training.agreement import agree


@pytest.mark.parametrize(("name", "backend"), VARIANTS)
def test_three_peers_with_uneven_rollouts_update_as_one_does(monkeypatch, name, backend):
    algorithms = [new_algorithm(name) for _ in range(3)]
    with monkeypatch.context() as patch:
        patch.setattr(actor_critic, "deal", noting_deals(actor_critic.deal))
        by_rank = in_threads(
            3, lambda peers: update_together(algorithms[peers.rank], backend, peers)
        )
    check_against_one_process(name, by_rank)

    # The cases do reach what they are for.
    seen = by_rank[0][-1]
    if name == "kl_stop":
        assert 0 < seen.metrics["train/gradient_steps"] < 2 * (seen.steps // 16)
    if name in ("tiny_minibatches", "memory", "own_critic"):
        assert any(len(minibatch.rows) == 0 for minibatch in seen.epochs[0])


@pytest.mark.slow
@needs_hosts
def test_two_real_processes_on_two_hosts_update_as_one_does():
    with Hosts(2) as hosts:
        launchers = hosts.torchrun(Path.cwd(), module="shared_updates")
        assert [each.wait(240) for each in launchers] == [0, 0], Path("host0.log").read_text()
    by_rank = [pickle.loads(Path(f"{rank}.pickle").read_bytes()) for rank in (0, 1)]
    for variant in VARIANTS:
        seen = [[Seen(*update) for update in each[variant]] for each in by_rank]
        check_against_one_process(variant[0], seen)


def test_gradients_and_metrics_are_weighted_by_steps():
    def average(peers):
        gradient = torch.tensor([[1.0, -2.0], [5.0, 2.0], [99.0, 99.0]][peers.rank])
        metrics = peers.average(
            [gradient], {"loss": [8.0, 0.0, 99.0][peers.rank]}, (1, 3, 0)[peers.rank]
        )
        return gradient.tolist(), float(metrics["loss"])

    assert in_threads(3, average) == [([4.0, 1.0], 2.0)] * 3


@pytest.mark.parametrize("standardiser", [Standardiser, SpanScaler])
def test_every_kind_of_scaler_pools_what_it_would_measure_of_all_the_rows(standardiser):
    parts = {
        "far": PartSpec((2,)),
        "picture": PartSpec((3, 4, 4), "uint8", layout="channels_first"),
        "things": PartSpec((3, 2)),
    }
    options = {"entities": ["things"], "standardises_entities": True, "standardiser": standardiser}
    scaling = InputScaling(parts, ["picture"], obs_norm=True, **options)
    rng = np.random.default_rng(0)
    seen = {
        "far": np.float32(rng.normal([1e4, 0], 1, (30, 2)) + np.arange(30)[:, None]),
        "picture": rng.integers(0, 256, (30, 3, 4, 4), np.uint8),
        "things": np.float32(rng.normal(3, 1, (30, 3, 2))),
    }
    seen["things"][:1] = 0  # so that one process has seen no entity
    shares = np.split(np.arange(30), [1, 8])
    pooled = scaling.pool([scaling.measure(seen, rows) for rows in shares])
    assert pooled.keys() == parts.keys()
    torch.testing.assert_close(pooled, scaling.measure(seen, np.arange(30)), rtol=1e-4, atol=1e-6)


def trainees(*are_done):
    return [
        SimpleNamespace(policy=new_algorithm("ppo").policy, counters=SimpleNamespace(is_done=done))
        for done in are_done
    ]


def test_any_process_can_stop_the_run_but_only_the_first_can_finish_it(caplog):
    ours = trainees(False, True)
    assert (
        in_threads(2, lambda peers: agree(ours[peers.rank], peers.rank == 1, peers)) == [True] * 2
    )
    assert [each.counters.is_done for each in ours] == [False, False]

    ours = trainees(True, False)
    assert (
        in_threads(2, lambda peers: agree(ours[peers.rank], peers.rank == 1, peers)) == [False] * 2
    )
    assert [each.counters.is_done for each in ours] == [True, True]
    assert not caplog.text


def test_weights_that_have_drifted_apart_become_those_of_the_first(caplog):
    ours = trainees(False, False)
    wanted = ours[0].policy.weights_sha256()
    ours[1].policy.log_std.data += 1e-6
    in_threads(2, lambda peers: agree(ours[peers.rank], False, peers))
    assert [each.policy.weights_sha256() for each in ours] == [wanted, wanted]
    assert "came to differ" in caplog.text
