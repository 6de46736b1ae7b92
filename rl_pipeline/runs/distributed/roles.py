"""Process 0 leads: it runs the command as usual. The others follow, from a checkpoint of its run.

So a follower needs neither the config's files nor the run's folder, and starts as a resume does.
"""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from torch import Tensor

from rl_pipeline import __version__
from rl_pipeline.backends.peers import Peers
from rl_pipeline.config.nested import merge
from rl_pipeline.config.targets import make_importable
from rl_pipeline.config.validation import validate
from rl_pipeline.runs import terminal
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.distributed.group import Group
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.inputs import Digests, checked_digests
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.mirrors.wandb_session import is_off
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.runs.training import Training
from rl_pipeline.training.callbacks import Callback, Update
from rl_pipeline.training.collector import Collected
from rl_pipeline.training.seeding import Stream, generator_for, seed_for
from rl_pipeline.utils.wandb_logs import catching_logs

LEFT_TO_THE_LEADER = {
    "env": {"evaluator_env_num": 0},
    "eval": {"opponents": []},
    "background": False,
}
SLOW_UPDATES = 3

logger = logging.getLogger(__name__)


@contextmanager
def leading(
    group: Group, training: Training, start: Checkpoint, trust: bool, stop: StopRequest
) -> Iterator[None]:
    """Within the block, the followers train along."""
    timeout = training.config.distributed.timeout
    group.meeting.post("timeout", timeout)
    with group.connected(timeout, stop):
        group.broadcast((start.to_bytes(), trust))
        _get_ready(group, training, start.inputs, stop)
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
        group.connected(meeting.read("timeout"), stop),
    ):
        content, trust = group.broadcast((b"", False))
        start = _as_a_follower(Checkpoint.from_bytes(content), group.rank)
        make_importable(start.code_folders)
        config = validate(start.config)
        envs = EnvFactory(config, prepare_process(config), trust, wants_to_stop=stop)
        with (
            catching_logs(imports=not is_off(config.wandb)),
            open_training(envs, start, group) as training,
        ):
            _get_ready(group, training, checked_digests(config, start), stop)
            training.trainer.run()


def _as_a_follower(start: Checkpoint, rank: int) -> Checkpoint:
    """With a seed of its own, so that its envs, actions and shuffles are not the leader's."""
    seed = seed_for(validate(start.config), Stream.PROCESSES, start.env_steps + rank)
    config = validate(merge(start.config, LEFT_TO_THE_LEADER | {"seed": seed}))

    def generator(stream: Stream) -> dict[str, Tensor]:
        return {"generator": generator_for(config, stream).get_state()}

    [(name, policy)] = start.policies.items()
    policy = replace(
        policy,
        source=policy.source | generator(Stream.ACTIONS),
        algorithm=policy.algorithm | generator(Stream.MINIBATCHES),
    )
    return replace(start, config=config.to_dict(), policies={name: policy}, inputs={})


def _get_ready(group: Group, training: Training, digests: Digests, stop: StopRequest) -> None:
    trainee = training.trainer.first
    trainee.callbacks.insert(0, _Stop(group, stop))
    facts = {
        "version of rl_pipeline": __version__,
        "env": str(trainee.live.spec),
        "backend": trainee.facts["learner"],
        **{f"digest of {key}": digest for key, digest in digests.items()},
    }
    group.compare_notes(trainee.policy.device, facts)
    # A user's encoder may have random buffers that it leaves out of a checkpoint.
    buffers = list(trainee.policy.buffers())
    leaders = group.broadcast([each.cpu() for each in buffers])
    for buffer, values in zip(buffers, leaders, strict=True):
        buffer.copy_(values)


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
    """Asks the run to stop after a signal to this process, or when its torchrun has gone."""

    def __init__(self, group: Group, stop: StopRequest) -> None:
        self._group = group
        self._stop = stop

    def should_stop(self) -> bool:
        if self._group.meeting.launch.is_orphaned:
            logger.warning("torchrun has gone, so the run stops.")
            return True
        if signal.SIGINT in self._stop.signals:  # before the others hear that the run stops
            self._group.share_ctrl_c(was_pressed_here=True)
        return self._stop()

    def on_early_end(self) -> None:
        self._group.share_ctrl_c(was_pressed_here=signal.SIGINT in self._stop.signals)
