"""Gymnasium envs shared out over worker processes, one for each core."""

import contextlib
import multiprocessing
import os
import random
import signal
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.gym.batch import GymBatch, Report
from rl_pipeline.envs.gym.spaces import Description

CLOSE_SECONDS = 5.0


class GymWorkers:
    """Has GymBatch's methods and gives the same results, with the copies running side by side."""

    def __init__(self, make_env: Callable[[], gymnasium.Env[Any, Any]], copies: int) -> None:
        # Spawned on every system: forking is unsafe beside threads, and Windows lacks it.
        context = multiprocessing.get_context("spawn")
        self._shares = np.array_split(np.arange(copies), min(copies, _cores()))
        self._pipes = []
        self._processes = []
        for share in self._shares:
            ours, theirs = context.Pipe()
            arguments = (theirs, CloudpickleWrapper(make_env), len(share))
            process = context.Process(target=_serve, args=arguments)
            process.start()
            theirs.close()  # so that a dead worker reads as the end of the pipe
            self._pipes.append(ours)
            self._processes.append(process)

    def describe(self) -> dict[str, Description]:
        return self._call("describe", [()] * len(self._pipes))[0]

    def reset(self, seeds: Sequence[int]) -> list[Report]:
        return self._share_out("reset", seeds)

    def step(self, actions: Sequence[Any]) -> list[Report]:
        return self._share_out("step", actions)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()  # a worker closes its envs and exits at the end of its pipe
        for process in self._processes:
            process.join(CLOSE_SECONDS)
            if process.is_alive():
                process.kill()
                process.join()

    def _share_out(self, method: str, values: Sequence[Any]) -> list[Report]:
        arguments = [([values[index] for index in share],) for share in self._shares]
        return [report for reports in self._call(method, arguments) for report in reports]

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        for pipe, worker_arguments in zip(self._pipes, arguments, strict=True):
            with contextlib.suppress(ConnectionError):  # reading the reply tells why it has gone
                pipe.send((method, worker_arguments))
        return [self._reply(worker) for worker in range(len(self._pipes))]

    def _reply(self, worker: int) -> Any:
        try:
            reply = self._pipes[worker].recv()
        except (EOFError, ConnectionError):
            process = self._processes[worker]
            process.join(CLOSE_SECONDS)
            raise RuntimeError(
                f"An env worker died with exit code {process.exitcode}. A script that uses"
                ' env.manager=subprocess must train under `if __name__ == "__main__":`.'
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _serve(pipe: Connection, make_env: Callable[[], gymnasium.Env[Any, Any]], copies: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the trainer decides when we stop
    batch = None
    try:
        while True:
            try:
                method, arguments = pipe.recv()
            except (EOFError, ConnectionError):
                return
            try:
                batch = batch or GymBatch(make_env, copies)
                if method == "reset":  # for envs that draw from the global generators
                    np.random.seed(arguments[0][0])
                    random.seed(arguments[0][0])
                reply = getattr(batch, method)(*arguments)
            except UserError as error:
                reply = error
            except Exception:  # sent as text, since not every exception can be pickled
                reply = RuntimeError(f"An env failed in a worker:\n{traceback.format_exc()}")
            with contextlib.suppress(
                ConnectionError
            ):  # the trainer has gone: the next read ends us
                pipe.send(reply)
    finally:
        if batch:
            batch.close()
