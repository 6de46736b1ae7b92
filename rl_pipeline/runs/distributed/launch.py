"""What torchrun or srun says of this process, in environment variables."""

import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import CORES_VARIABLE, GPU_VARIABLE, usable_cores

SLURM_PORTS = range(20_000, 30_000)  # below those that Linux hands out to outgoing connections
STEPS_A_JOB = 16  # so that neighbouring jobs' steps get different ports


@dataclass(frozen=True)
class Launch:
    """This process's place among those that were started together."""

    rank: int
    size: int
    local_rank: int  # among those on this machine
    cores: int  # its share of this machine's
    address: str  # where they meet
    port: int
    is_srun: bool = False
    torchrun: int | None = None  # its process id, if that is what started us
    can_restart: bool = False
    is_restart: bool = False

    @property
    def is_orphaned(self) -> bool:
        """Whether torchrun has been killed, so that no Ctrl-C could reach this process."""
        return self.torchrun not in (None, os.getppid())

    def stop_torchrun(self) -> None:
        """So that it restarts nothing. One process on each machine does it, as it leaves."""
        if self.torchrun is not None and self.local_rank == 0 and not self.is_orphaned:
            os.kill(self.torchrun, signal.SIGTERM)

    def take_share_of_the_machine(self) -> None:
        os.environ.setdefault(CORES_VARIABLE, str(self.cores))
        os.environ.setdefault(GPU_VARIABLE, str(self.local_rank))


def find_launch(variables: Mapping[str, str] = os.environ) -> Launch | None:
    """None for a process by itself. Where srun starts torchrun, it is torchrun that counts."""

    def number(name: str, default: int | None = None) -> int:
        value = variables.get(name, str(default))
        if not value.isdecimal():
            raise UserError(
                f"This process is one of several, so the environment variable {name} should be a"
                " whole number. To train alone, set WORLD_SIZE=1."
            )
        return int(value)

    is_torchrun = "TORCHELASTIC_RUN_ID" in variables
    is_torchruns_only_one = variables.get("ROLE_WORLD_SIZE") == "1"  # which it may yet restart
    if variables.get("WORLD_SIZE") == "1" and not is_torchruns_only_one:
        return None
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= variables.keys():
        return Launch(
            rank=number("RANK"),
            size=number("WORLD_SIZE"),
            local_rank=number("LOCAL_RANK", 0),
            cores=max(usable_cores() // number("LOCAL_WORLD_SIZE", 1), 1),
            address=variables["MASTER_ADDR"],
            port=number("MASTER_PORT"),
            torchrun=os.getppid() if is_torchrun else None,
            can_restart=number("TORCHELASTIC_MAX_RESTARTS", 0) > 0,
            is_restart=number("TORCHELASTIC_RESTART_COUNT", 0) > 0,
        )
    is_a_shell = "SLURM_PTY_PORT" in variables  # of `srun --pty`, whose other tasks do not run us
    if is_a_shell or number("SLURM_STEP_NUM_TASKS", 1) == 1:
        return None
    step = STEPS_A_JOB * number("SLURM_JOB_ID") + number("SLURM_STEP_ID")
    return Launch(
        rank=number("SLURM_PROCID"),
        size=number("SLURM_STEP_NUM_TASKS"),
        local_rank=number("SLURM_LOCALID"),
        cores=number("SLURM_CPUS_PER_TASK", 1),
        address=variables.get("MASTER_ADDR") or _first_node(variables["SLURM_STEP_NODELIST"]),
        port=number("MASTER_PORT", SLURM_PORTS[step % len(SLURM_PORTS)]),
        is_srun=True,
    )


def _first_node(nodes: str) -> str:
    """Of a list such as gpu[01-04]."""
    try:
        names = subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"scontrol could not name the first of the nodes {nodes} ({error}). Set MASTER_ADDR to"
            " its address."
        ) from None
    return names.split()[0]
