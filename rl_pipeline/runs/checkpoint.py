"""Checkpoints: a whole policy, and all else that a run needs. Tensors and plain values only."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory, require_modest
from rl_pipeline.config.policies import policy_values
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.interop.mlagents.checkpoint import checkpoints_in, is_mlagents_checkpoint
from rl_pipeline.runs.folder import RunFolder, require_known_format
from rl_pipeline.runs.upgrade import upgrade_format_1
from rl_pipeline.runs.writing import write_whole
from rl_pipeline.training.trainee import Counters

CHECKPOINT_FORMAT = 2
DEFAULT_POLICY = "default"  # the name of a run's only policy


class DamagedCheckpointError(UserError):
    """A file that cannot be read as a checkpoint."""


@dataclass(frozen=True)
class PolicyState:
    """One policy in a checkpoint, with all that its training needs to go on."""

    spec: EnvSpec  # the env's own, before features and frame stacks
    weights: dict[str, torch.Tensor]
    algorithm: dict[str, Any]  # with each optimizer's state by the names of the weights
    counters: Counters
    best: dict[str, Any]  # the best evaluation so far, and the latest training episodes
    source: dict[str, Any]  # of the collector, or of the demonstrations
    episodes: dict[str, Any] | None  # the reward, controller and rollout, if the env is saved too
    # These keys are left out where they do not apply.
    initial_env_steps: int = 0  # taken over with init_progress
    self_play: dict[str, Any] | None = None  # its pool of past selves


@dataclass(frozen=True)
class Checkpoint:
    """The content of a checkpoint file. Its fields, and those of `PolicyState`, are the keys."""

    config: dict[str, Any]
    code_folders: Sequence[Path]  # where the user's own classes were imported from
    inputs: dict[str, str]  # digests of the files that the config names
    policies: dict[str, PolicyState]
    env: dict[str, Any] | None  # None: the run goes on with fresh episodes
    curriculum: dict[str, Any] | None
    records: dict[str, Any]  # where metrics.jsonl stands
    random_state: dict[str, Any]  # of the global generators
    wall_seconds: float
    self_play: dict[str, Any] | None = None  # whose turn it is; left out where there is none

    @property
    def policy(self) -> PolicyState:
        """The first."""
        return next(iter(self.policies.values()))

    @property
    def env_steps(self) -> int:
        return self.policy.counters.env_steps

    @property
    def is_clone(self) -> bool:
        return bool(self.config["algo"].get("demos"))

    def only(self, name: str) -> Self:
        """As if its run had trained only this policy."""
        config = policy_values(self.config, name) if self.config.get("policies") else self.config
        return replace(self, config=config, policies={DEFAULT_POLICY: self.policies[name]})

    def copy(self) -> "Checkpoint":
        """One that shares nothing with the run, and so stays as it is while training goes on."""
        return Checkpoint.from_bytes(self.to_bytes())

    @staticmethod
    def from_bytes(content: bytes) -> "Checkpoint":
        return _unpacked(_load(io.BytesIO(content)), Path("the run"))

    def save(self, path: Path) -> None:
        write_whole(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        content = vars(self) | {
            "format_version": CHECKPOINT_FORMAT,
            "code_folders": [str(folder) for folder in self.code_folders],
            "policies": {name: _packed_policy(state) for name, state in self.policies.items()},
        }
        if self.self_play is None:
            del content["self_play"]
        torch.save(content, buffer := io.BytesIO())
        return buffer.getvalue()


def find_checkpoint(run: Path) -> Path:
    """A run folder means its best policy, or its latest if it was never evaluated."""
    folder = RunFolder(run)
    for path in (run, folder.best, folder.latest):
        if path.is_file():
            return path
    if not run.exists():
        raise UserError(f"There is no run folder or checkpoint at {run}.")
    if checkpoints_in(run):
        raise _from_mlagents(run)
    inside = sorted(path.parent for path in run.glob("*/checkpoints"))
    advice = f" It has runs inside, such as {inside[-1]}." if inside else ""
    raise UserError(f"{run} holds no checkpoints/best.pt or checkpoints/latest.pt.{advice}")


class Found(NamedTuple):
    """A run's policies, each from a file of its own."""

    newest: Checkpoint  # of those files, whose config knows of every policy
    files: dict[str, Path]
    policies: dict[str, PolicyState]

    def only(self, name: str) -> Checkpoint:
        return replace(self.newest, policies=self.policies).only(name)


def find_policies(run: Path) -> Found:
    """A run folder means each policy's own best, or its latest if it was never evaluated."""
    path = find_checkpoint(run)
    first = load_checkpoint(path)
    folder = RunFolder(run)
    bests = {name: folder.best_of(name) for name in folder.names_with_a_best()}
    loaded = {path: first}
    if first.config.get("policies") or bests:
        more = [*bests.values(), folder.latest]
        loaded |= {each: load_checkpoint(each) for each in more if each.is_file()}
    newest_file = max(loaded, key=lambda each: recency(loaded[each]))
    names = list(loaded[newest_file].policies)
    files = {name: bests.get(name, newest_file) for name in names} | {names[0]: path}
    policies = {names[0]: first.policy}  # which had no name until a second behaviour appeared
    policies |= {name: loaded[files[name]].policies[name] for name in names[1:]}
    return Found(loaded[newest_file], files, policies)


def recency(checkpoint: Checkpoint) -> tuple[int, ...]:
    """Greater for a later checkpoint of the same run."""
    counters = [each.counters for each in checkpoint.policies.values()]
    steps = sum(each.env_steps for each in counters)
    return steps, sum(each.last_iteration_steps for each in counters), len(counters)


def mlagents_checkpoints(run: Path) -> list[Path]:
    """Those that mlagents-learn left in a folder, unless a run of ours has since saved there."""
    folder = RunFolder(run)
    return [] if folder.best.is_file() or folder.latest.is_file() else checkpoints_in(run)


def load_checkpoint(path: Path) -> Checkpoint:
    content = read_torch_file(path)
    if is_mlagents_checkpoint(content):
        raise _from_mlagents(path)
    with _reporting_damage(path):
        return _unpacked(content, path)


def read_torch_file(path: Path) -> Any:
    """Tensors and plain values only, so that reading runs no code."""
    with _reporting_damage(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            require_memory(size, str(path), "Open it on a larger machine.")
            if archive.testzip() is not None:  # torch.load does not look at the checksums
                raise zipfile.BadZipFile
        return _load(path)


def _load(file: Path | io.BytesIO) -> Any:
    return torch.load(file, map_location="cpu", weights_only=True)


def _from_mlagents(path: Path) -> UserError:
    return UserError(f"{path} is from mlagents-learn. Start a run from it with init_from={path}")


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # a damaged file can fail in a dozen ways
        raise DamagedCheckpointError(
            f"{path} is damaged, or is not an rl_pipeline checkpoint ({type(error).__name__})."
        ) from error


def _unpacked(content: Any, path: Path) -> Checkpoint:
    version = int(content["format_version"])
    require_known_format(version, CHECKPOINT_FORMAT, path)
    if version == 1:
        content = upgrade_format_1(content)
    config = content["config"]
    require_modest(config, f"The config in {path}")
    checkpoint = Checkpoint(
        config=config | {group: dict(config[group]) for group in ("env", "algo", "model")},
        code_folders=[Path(folder) for folder in content["code_folders"]],
        inputs=dict(content["inputs"]),
        policies={name: _unpacked_policy(each) for name, each in content["policies"].items()},
        env=content["env"],
        curriculum=content["curriculum"],
        records=content["records"],
        random_state=content["random_state"],
        wall_seconds=float(content["wall_seconds"]),
        self_play=content.get("self_play"),
    )
    names = config.get("policies") or [DEFAULT_POLICY]
    if not checkpoint.policies or checkpoint.policies.keys() - names:
        raise KeyError(DEFAULT_POLICY)
    return checkpoint


def _packed_policy(state: PolicyState) -> dict[str, Any]:
    for name, tensor in state.weights.items():
        if not tensor.isfinite().all():
            raise FloatingPointError(f"The policy's {name} holds NaN or infinity.")
    packed = vars(state) | {"spec": state.spec.to_dict(), "counters": asdict(state.counters)}
    for key in ("initial_env_steps", "self_play"):
        if not packed[key]:
            del packed[key]
    return packed


def _unpacked_policy(packed: dict[str, Any]) -> PolicyState:
    counters = Counters(**packed["counters"])
    unpacked: dict[str, Any] = {
        "spec": EnvSpec.from_dict(packed["spec"]),
        "weights": {name: tensor.detach() for name, tensor in packed["weights"].items()},
        "counters": replace(counters, env_steps=int(counters.env_steps)),
    }
    return PolicyState(**packed | unpacked)
