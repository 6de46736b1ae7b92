"""Keeping a run's processes in step after each update."""

import logging

from rl_pipeline.backends.peers import Peers
from rl_pipeline.training.trainee import Trainee

logger = logging.getLogger(__name__)


def agree(trainee: Trainee, wants_to_stop: bool, peers: Peers) -> bool:
    """Whether any process wants to stop. Process 0 says if training is done: only it evaluates."""
    policy = trainee.policy
    reports = peers.gather((wants_to_stop, trainee.counters.is_done, policy.weights_sha256()))
    stops, is_done, digests = zip(*reports, strict=True)
    trainee.counters.is_done = is_done[0]
    if len(set(digests)) > 1:
        logger.warning(
            "The processes' weights came to differ, so all have taken process 0's. Unlike"
            " processors, batch norm or a callback that changes weights can cause this."
        )
        weights = {name: each.cpu() for name, each in policy.state_dict().items()}
        policy.load_state_dict(peers.broadcast(weights))
    return any(stops) and not is_done[0]
