"""Mirroring a run to Weights & Biases. The local files are the record, so nothing here is fatal."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from rl_pipeline.config.base import IN_WANDB
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.schema import Config
from rl_pipeline.diagnosis.findings import Finding
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.metrics import as_one_of_several, step_key_of
from rl_pipeline.runs.mirrors.wandb_record import RECORD, ROW, artifact_name, config_record
from rl_pipeline.runs.mirrors.wandb_session import has_open_runs, is_off, session
from rl_pipeline.runs.terminal import say, shown, warn
from rl_pipeline.runs.writing import to_json
from rl_pipeline.utils.wandb_logs import catching_logs

DEFAULT_PROJECT = "rl_pipeline"
OFFLINE_MODES = ("offline", "dryrun")
CONNECT_SECONDS = 15.0
FINISH_SECONDS = 120.0  # after this, what is not uploaded is left for `wandb sync`


class WandbMirror:
    """One W&B run for one job. Leaving the block by an exception marks it as failed."""

    def __init__(self, config: Config, folder: Path, origin: Origin, /, **arguments: Any) -> None:
        self._config = config
        self._origin = origin
        self._folder = folder
        self._given_arguments = arguments
        self._run: Any = None
        self._step = -1  # W&B's own, of our latest row
        self._rows: int | None = None  # in metrics.jsonl
        self._defined: set[str] = set()  # the metrics that have been given their axis
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if is_off(self._config.wandb):
            say("W&B is off.")
        else:
            with self._survive("start"):
                self._start()
        if self._run is None:
            self._cleanup.enter_context(catching_logs())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        run = self._run
        self._run = None
        with self._survive("finish"), self._cleanup:
            if run is not None:
                run.finish(exit_code=0 if error is None else 1)

    def log(self, row: Mapping[str, Any]) -> None:
        """W&B drops a row whose step it has passed, as after a crash. Charts go by `env_steps`."""
        if self._run is not None:
            with self._survive("log"):
                self._chart_by_own_steps(row)
                self._step = max(row["env_steps"], self._step + 1, self._run.step)
                # Committed, or the user's next wandb.log would write into it.
                self._run.log({**row, ROW: self._row_number()}, step=self._step, commit=True)

    def log_users(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            if self._run is not None:
                with self._survive("log"):
                    self._run.log(dict(row))

    def log_result(self, config: Config, summary: Mapping[str, Any]) -> None:
        """`config` may have gained policies since the run began."""
        if self._run is None:
            return
        import wandb

        film = RunFolder(self._folder).film
        with self._survive("log"):
            self._run.config.update(self._record_of(config), allow_val_change=True)
            if film.is_file():
                self._run.log({"film": wandb.Video(str(film), format="gif")})
            # W&B would leave `eval/...` at training's last evaluation, which is not the result.
            result = {f"eval/{key}": value for key, value in flatten(summary["eval"] or {}).items()}
            for name, own in summary.get("policies", {}).items():
                figures = {
                    f"eval/{key}": value for key, value in flatten(own["eval"] or {}).items()
                }
                result |= as_one_of_several(figures, name)
            self._run.summary.update({**summary, **result, RECORD: to_json(summary)})

    def log_findings(self, findings: Sequence[Finding]) -> None:
        """All so far. Their kinds also go in one string, which a table of runs can filter by."""
        if self._run is not None:
            with self._survive("log"):
                kinds = ", ".join(dict.fromkeys(finding.kind for finding in findings))
                found = [finding._asdict() for finding in findings]
                self._run.summary.update({"findings": found, "finding_kinds": kinds})

    def log_comparison(self, table: Sequence[Sequence[Any]]) -> None:
        """`table` starts with its headings."""
        if self._run is None:
            return
        import wandb

        with self._survive("log"):
            rows = wandb.Table(list(table[0]), list(map(list, table[1:])), allow_mixed_types=True)
            self._run.log({"comparison": rows})

    def log_policy(self, folder: RunFolder) -> None:
        """Keep a run's best checkpoints as an artifact, or its latest if it has none."""
        bests = [folder.best, *map(folder.best_of, folder.names_with_a_best())]
        files = [path for path in bests if path.is_file()] or [folder.latest]
        if self._run is None or not files[0].is_file():
            return
        import wandb

        with self._survive("keep the checkpoint"):
            name = artifact_name(self._run.id)
            artifact = wandb.Artifact(name, type="model")
            for file in files:  # which are copied, since a resume may replace them before a sync
                artifact.add_file(str(file), skip_cache=True)
            self._run.log_artifact(artifact)
            if not self._run.offline:
                project = f"{self._run.entity}/{self._run.project}"
                say(f"W&B keeps the policy as {IN_WANDB}{project}/{name}")

    def _row_number(self) -> int:
        """Of the row that was just written. A resume cuts the file after the mirror has started."""
        if self._rows is None:
            self._rows = len(RunFolder(self._folder).read_metrics())
        else:
            self._rows += 1
        return self._rows - 1

    def _record_of(self, config: Config) -> dict[str, str]:
        return {RECORD: config_record(config.to_dict(), self._origin, self._folder.name)}

    def _chart_by_own_steps(self, row: Mapping[str, Any]) -> None:
        """Each of several policies counts its own."""
        for key in row.keys() - self._defined:
            self._defined.add(key)
            if step_key_of(key) not in (key, "env_steps"):
                self._run.define_metric(key, step_metric=step_key_of(key))

    def _start(self) -> None:
        settings = self._cleanup.enter_context(session())
        mode: str = self._config.wandb.mode
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE") or settings.mode  # which `wandb disabled` sets
        if mode == "disabled":
            say("W&B is off.")
            return
        import wandb

        arguments = self._arguments(settings)
        why_offline = ""
        if mode not in OFFLINE_MODES:
            try:
                why_offline = _why_not_online(settings)
                if not why_offline:
                    self._init("online", arguments)
                    say(f"W&B is online: {self._run.url}")
                    return
            except wandb.errors.Error as error:
                why_offline = f", since connecting failed ({str(error).splitlines()[0]})"
                arguments["id"] += "-offline"  # the SDK holds on to the one that it tried
        self._init("offline", arguments)
        # No server can say which steps it has, but the rows from before the resume can.
        if metrics := RunFolder(self._folder).read_metrics():
            self._step = metrics[-1]["env_steps"]
        say(
            f"W&B is offline{why_offline}; its files are in {shown(Path(self._run.dir).parents[1])}"
        )

    def _arguments(self, settings: Any) -> dict[str, Any]:
        """Our keys come first, then W&B's own variables and settings files, then our defaults."""

        config = self._config
        origin = self._origin
        ours = self._config.wandb
        setting = origin.label or config.exp_name
        name = f"{setting}-seed{config.seed}"
        if asked := os.environ.get("WANDB_NAME") or settings.run_name:
            name = f"{asked}-{name}" if origin.sweep else asked  # a sweep's jobs must differ
        if os.environ.get("WANDB_RUN_ID", origin.id) != origin.id:
            warn("WANDB_RUN_ID is ignored: a run has an id of its own, which a resume keeps.")
        project = os.environ.get("WANDB_PROJECT") or settings.project
        group = os.environ.get("WANDB_RUN_GROUP") or settings.run_group
        return {
            "project": ours.project or project or DEFAULT_PROJECT,
            "entity": ours.entity,
            "group": ours.group or group or origin.sweep,
            "tags": ours.tags or None,
            "id": origin.id,
            "name": name,
            # Group by `setting` in W&B to put runs that differ only in seed together.
            "config": config.to_dict()
            | {"options": origin.options, "setting": setting}
            | self._record_of(config),
            "dir": os.environ.get("WANDB_DIR", str(self._folder)),
            # Never merge with the caller's run. With none open, `wandb.log` comes to ours.
            "reinit": "create_new" if has_open_runs() else "default",
        } | self._given_arguments

    def _init(self, mode: Any, arguments: dict[str, Any]) -> None:
        import wandb

        settings = wandb.Settings(
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", CONNECT_SECONDS)),
            finish_timeout=FINISH_SECONDS,
            console="off",  # capturing output would break the live bar
            x_disable_stats=True,  # the system monitor probes a cloud metadata address
        )
        resume: Any = "allow" if mode == "online" else None  # offline there is nothing to ask
        self._run = wandb.init(mode=mode, resume=resume, settings=settings, **arguments)
        self._run.define_metric("*", step_metric="env_steps")
        self._run.define_metric(ROW, hidden=True)
        self._run.summary[RECORD] = ""  # a resumed run's earlier result no longer holds
        if self._run.resumed:  # until its first log, it would give its step as 0
            self._run.log({}, commit=False)

    @contextmanager
    def _survive(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"W&B could not {doing} ({error!r}). The run goes on in its local files alone.")
            run = self._run
            self._run = None
            if run is not None:
                with self._survive("finish"):
                    run.finish(exit_code=1)
                self._cleanup.enter_context(catching_logs())


def _why_not_online(settings: Any) -> str:
    import wandb

    if settings.mode in (*OFFLINE_MODES, "disabled"):
        return f", since W&B's own mode is {settings.mode}"
    if wandb.run is None:
        return "" if wandb.login(prompt=False, verify=False) else ", since you are not logged in"
    # Beside an open run, wandb.login() does nothing and gives False.
    is_online = not (wandb.run.offline or wandb.run.disabled)
    return "" if is_online or settings.api_key else ", as your own open run is"
