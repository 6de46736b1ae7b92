"""Process 0 leads: it runs the command as usual. The others follow, from a checkpoint of its run.

So a follower needs neither the config's files nor the run's folder, and starts as a resume does.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rl_pipeline.backends.peers import Peers
from rl_pipeline.config.nested import merge
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.validation import validate
from rl_pipeline.runs import terminal
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.distributed.group import Group
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.runs.training import Training
from rl_pipeline.training.callbacks import Callback, Update
from rl_pipeline.training.collector import Collected
from rl_pipeline.training.seeding import Stream, generator_for, seed_for

LEFT_TO_THE_LEADER = {"env": {"evaluator_env_num": 0}, "background": False}
SLOW_UPDATES = 3

logger = logging.getLogger(__name__)


@contextmanager
def leading(
    group: Group, training: Training, start: Checkpoint, folder: Path, trust: bool
) -> Iterator[None]:
    """Within the block, the followers train along."""
    timeout = training.config.distributed.timeout
    group.meeting.remember_folder(str(folder))
    group.meeting.post("timeout", timeout)
    with group.connected(timeout):
        group.broadcast((start.to_bytes(), trust))
        _get_ready(group, training, wants_to_stop=lambda: False)
        training.trainer.first.callbacks.append(MessageWatch(group))
        yield


def follow(group: Group) -> None:
    """Collect and learn until the leader's run ends. If it starts none, there is nothing to do."""
    meeting = group.meeting
    meeting.wait_until(
        lambda: bool(meeting.read("timeout") or meeting.read("ending")), "process 0 to set up"
    )
    if meeting.read("ending"):
        if error := group.reported_error():
            raise error
        return

    with (
        terminal.notices(logging.WARNING, f"In process {group.rank}: "),
        StopRequest(message=None) as stop,
        group.connected(meeting.read("timeout")),
    ):
        content, trust = group.broadcast((b"", False))
        start = _as_a_follower(Checkpoint.from_bytes(content), group.rank)
        make_importable(start.code_folders)
        config = validate(start.config)
        envs = EnvFactory(config, prepare_process(config), trust, wants_to_stop=stop)
        with open_training(envs, start, group) as training:
            _get_ready(group, training, stop)
            training.trainer.run()


def _as_a_follower(start: Checkpoint, rank: int) -> Checkpoint:
    """With a seed of its own, so that its envs and its actions are not the leader's."""
    seed = seed_for(validate(start.config), Stream.PROCESSES, start.env_steps + rank)
    config = validate(merge(start.config, LEFT_TO_THE_LEADER | {"seed": seed}))
    [(name, policy)] = start.policies.items()
    source = policy.source | {"generator": generator_for(config, Stream.ACTIONS).get_state()}
    return replace(start, config=config.to_dict(), policies={name: replace(policy, source=source)})


def _get_ready(group: Group, training: Training, wants_to_stop: Callable[[], bool]) -> None:
    trainee = training.trainer.first
    trainee.callbacks.append(_Stop(lambda: wants_to_stop() or group.is_orphaned))
    group.compare_notes(trainee.policy.device, {"env": str(trainee.live.spec)})


class MessageWatch(Callback):
    """Warns if summing the gradients takes longer than everything else, update after update."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._seconds_before = 0.0
        self._slow_updates = 0  # in a row

    def on_rollout_end(self, collected: Collected) -> None:
        self._seconds_before = self._peers.seconds

    def on_update(self, update: Update) -> None:
        collected = update.collected
        whole = collected.env_seconds + collected.inference_seconds + update.update_seconds
        is_slow = self._peers.seconds - self._seconds_before > whole / 2
        self._slow_updates = self._slow_updates + 1 if is_slow else 0
        if self._slow_updates == SLOW_UPDATES:
            logger.warning(
                "Over half of the time goes on messages between the processes, so one process may"
                " well be faster. Each optimizer step needs a message. For fewer of those, raise"
                " algo.learn.batch_size, or lower epoch_per_collect and reused_rollouts."
            )


class _Stop(Callback):
    def __init__(self, wants_to_stop: Callable[[], bool]) -> None:
        self._wants_to_stop = wants_to_stop

    def should_stop(self) -> bool:
        return self._wants_to_stop()
