"""Gymnasium envs shared out over worker processes, one for each core."""

import contextlib
import math
import multiprocessing
import os
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.config.limits import usable_cores
from rl_pipeline.envs.gym.batch import GymBatch, Report
from rl_pipeline.envs.gym.descriptions import Description
from rl_pipeline.envs.host import STOP_SIGNALS
from rl_pipeline.utils.streams import safe_streams
from rl_pipeline.utils.wandb_logs import Row, catching_logs, pass_on

START_SECONDS = 60.0
CLOSE_SECONDS = 5.0
POLL_SECONDS = 0.5

MakeEnv = Callable[[], gymnasium.Env[Any, Any]]


class GymWorkers:
    """A `GymBatch` spread over worker processes. It has the same methods and results."""

    def __init__(
        self, make_env: MakeEnv, copies: int, info_keys: Sequence[str], timeout: float
    ) -> None:
        self._timeout = max(timeout, START_SECONDS)  # until the workers have made their envs
        self._step_timeout = timeout
        # Spawned on every system: forking is unsafe beside threads, and Windows lacks it.
        context = multiprocessing.get_context("spawn")
        self._shares = np.array_split(np.arange(copies), min(copies, usable_cores()))
        self._pipes = []
        self._processes = []
        for share in self._shares:
            ours, theirs = context.Pipe()
            arguments = (theirs, CloudpickleWrapper(make_env), len(share), info_keys)
            process = context.Process(target=_work, args=arguments)
            process.start()
            theirs.close()  # so that a dead worker reads as the end of the pipe
            self._pipes.append(ours)
            self._processes.append(process)

    def describe(self, max_entities: int) -> dict[str, Description]:
        described = self._call("describe", [(max_entities,)] * len(self._pipes))[0]
        self._timeout = self._step_timeout
        return described

    def reset(self, seeds: Sequence[int]) -> Report:
        return self._share_out("reset", seeds)

    def step(self, actions: Sequence[Any]) -> Report:
        return self._share_out("step", actions)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()  # a worker closes its envs and exits at the end of its pipe
        for process in self._processes:
            process.join(CLOSE_SECONDS)
            if process.is_alive():
                process.kill()
                process.join()

    def _share_out(self, method: str, values: Sequence[Any]) -> Report:
        arguments = [([values[index] for index in share],) for share in self._shares]
        report, *others = self._call(method, arguments)
        for other in others:
            report.extend(other)
        return report

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        for pipe, worker_arguments in zip(self._pipes, arguments, strict=True):
            with contextlib.suppress(ConnectionError):  # reading the reply tells why it has gone
                pipe.send((method, worker_arguments))
        return [self._reply(worker) for worker in range(len(self._pipes))]

    def _wait_for(self, worker: int) -> None:
        """In short waits that are counted, so that a laptop's sleep is not taken for a hang."""
        for _ in range(math.ceil(self._timeout / POLL_SECONDS)):
            # On Windows, Ctrl-C ends this wait even though our handler only notes it.
            with contextlib.suppress(InterruptedError):
                if self._pipes[worker].poll(POLL_SECONDS):
                    return
        self._processes[worker].kill()
        raise RunFailure(f"An env worker gave no answer in {self._timeout:g} s (env.step_timeout).")

    def _reply(self, worker: int) -> Any:
        try:
            self._wait_for(worker)
            reply, logs = self._pipes[worker].recv()
        except (EOFError, ConnectionError):
            process = self._processes[worker]
            process.join(CLOSE_SECONDS)
            raise RunFailure(
                f"An env worker died with exit code {process.exitcode}. A script that uses"
                ' env.manager=subprocess must train under `if __name__ == "__main__":`.'
            ) from None
        if logs:
            pass_on(logs)
        if isinstance(reply, Exception):
            raise reply
        return reply


def _end_with_parent() -> None:
    """Even if an env hangs, and so the end of the pipe is never read."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(CLOSE_SECONDS)
    os._exit(1)


def _work(*arguments: Any) -> None:
    with safe_streams() as streams:
        _serve(*arguments)
        for stream in streams:
            stream.discard_the_rest()


def _serve(pipe: Connection, make_env: MakeEnv, copies: int, info_keys: Sequence[str]) -> None:
    for number in STOP_SIGNALS:  # they reach the whole job, and the trainer decides when we stop
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    batch = None
    try:
        while True:
            try:
                method, arguments = pipe.recv()
            except (EOFError, ConnectionError):
                return
            logs: Sequence[Row] = ()  # the env's own, for the trainer's W&B run
            try:
                with catching_logs() as logs:
                    batch = batch or GymBatch([make_env() for _ in range(copies)], info_keys)
                    if method == "reset":  # for envs that draw from the global generators
                        np.random.seed(arguments[0][0])
                        random.seed(arguments[0][0])
                    reply = getattr(batch, method)(*arguments)
            except UserError as error:
                reply = error
            except Exception:  # sent as text, since not every exception can be pickled
                reply = RunFailure(f"An env failed in a worker:\n{traceback.format_exc()}")
            # If the trainer has gone, the next read ends us.
            with contextlib.suppress(ConnectionError):
                pipe.send((reply, logs))
    finally:
        if batch:
            batch.close()
