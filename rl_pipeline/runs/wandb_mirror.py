"""Mirroring a run to Weights & Biases. The local files are the record, so nothing here is fatal."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from rl_pipeline.config.schema import Config
from rl_pipeline.runs.folder import Origin
from rl_pipeline.runs.terminal import say, shown, warn

DEFAULT_PROJECT = "rl_pipeline"
CONNECT_SECONDS = 15.0
FINISH_SECONDS = 120.0  # after this, what is not uploaded is left for `wandb sync`


class WandbMirror:
    """One W&B run for one job. Leaving the block by an exception marks it as failed."""

    def __init__(self, config: Config, folder: Path, origin: Origin, /, **arguments: Any) -> None:
        self._settings = config.wandb
        self._run: Any = None
        setting = origin.label or config.exp_name
        self._arguments: dict[str, Any] = {
            "project": config.wandb.project or os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            "entity": config.wandb.entity,
            "group": config.wandb.group or origin.sweep,
            "tags": config.wandb.tags or None,
            "id": origin.id,
            "name": f"{setting}-seed{config.seed}",
            # Group by `setting` in W&B to put runs that differ only in seed together.
            "config": config.to_dict() | {"options": origin.options, "setting": setting},
            "dir": os.environ.get("WANDB_DIR", str(folder)),
            "reinit": "create_new",  # never merge with another job's run, or the caller's
        } | arguments

    def __enter__(self) -> Self:
        mode: str = self._settings.mode
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE") or mode
        if mode == "disabled":
            say("W&B is off.")
            return self
        with self._survive("start"):
            self._start(mode)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._run is not None:
            with self._survive("finish"):
                self._run.finish(exit_code=0 if error is None else 1)

    def log(self, row: Mapping[str, Any]) -> None:
        if self._run is not None:
            with self._survive("log"):
                self._run.log(dict(row), step=row["env_steps"])

    def log_result(self, summary: Mapping[str, Any], film: Path) -> None:
        if self._run is None:
            return
        import wandb

        with self._survive("log"):
            if film.is_file():
                video = wandb.Video(str(film), format="gif")
                self._run.log({"film": video}, step=summary["env_steps"])
            self._run.summary.update(dict(summary))

    def log_comparison(self, table: Sequence[Sequence[Any]], best_policy: Path | None) -> None:
        """`table` starts with its headings."""
        if self._run is None:
            return
        import wandb

        with self._survive("log"):
            rows = wandb.Table(list(table[0]), list(map(list, table[1:])), allow_mixed_types=True)
            self._run.log({"comparison": rows})
            if best_policy is not None:
                artifact = wandb.Artifact(f"best-policy-{self._run.id}", type="model")
                artifact.add_file(str(best_policy), policy="immutable", skip_cache=True)
                self._run.log_artifact(artifact)

    def _start(self, mode: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb  # takes seconds, so only when it is used

        why_offline = ""
        if mode not in ("offline", "dryrun"):
            try:
                if wandb.login(prompt=False, verify=False):
                    self._init("online")
                    say(f"W&B is online: {self._run.url}")
                    return
                why_offline = ", since you are not logged in"
            except wandb.errors.Error as error:
                why_offline = f", since connecting failed ({str(error).splitlines()[0]})"
                self._arguments["id"] += "-offline"  # the SDK holds on to the one that it tried
        self._init("offline")
        say(
            f"W&B is offline{why_offline}; its files are in {shown(Path(self._run.dir).parents[1])}"
        )

    def _init(self, mode: Any) -> None:
        import wandb

        settings = wandb.Settings(
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", CONNECT_SECONDS)),
            finish_timeout=FINISH_SECONDS,
            console="off",  # capturing output would break the live bar
            x_disable_stats=True,  # the system monitor probes a cloud metadata address
        )
        resume: Any = "allow" if mode == "online" else None  # offline there is nothing to ask
        self._run = wandb.init(mode=mode, resume=resume, settings=settings, **self._arguments)
        self._run.define_metric("*", step_metric="env_steps")

    @contextmanager
    def _survive(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"W&B could not {doing} ({error!r}). The run goes on in its local files alone.")
            run, self._run = self._run, None
            if run is not None and doing != "finish":
                with self._survive("finish"):
                    run.finish(exit_code=1)
