"""`check`: say why an agent is not learning, from a config or from a run's folder."""

import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.single_run import RunRequest, SingleRun
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.shell import command_line
from rl_pipeline.config.targets import make_importable
from rl_pipeline.runs import terminal
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.writing import to_json
from rl_pipeline.sweeps.plan import SweepFolder

if TYPE_CHECKING:
    from rl_pipeline.runs.report import Report


def run(flags: Namespace) -> None:
    out = flags.out and flags.out.expanduser().absolute()
    paths = [word for word in flags.overrides if grammar.is_a_path(word)]
    if paths:
        _check_run(_folder_of(paths[0], flags.overrides), flags.json, out)
        return
    composer = Composer(flags.overrides, flags.config_dir)
    for word in flags.overrides:
        if grammar.is_sweep(composer.rewrite(word)):
            raise UserError(f"{word} gives several values, and `check` tries one config.")
    check_config(SingleRun(composer), flags.trust, flags.json, out)


def check_config(
    single_run: SingleRun, trust: bool, as_json: bool, out: Path | None = None
) -> None:
    start = partial(_play, trust=trust, as_json=as_json, out=out)
    single_run.execute(start, needs_unused_folder=False)


def _play(request: RunRequest, trust: bool, as_json: bool, out: Path | None) -> None:
    preload()
    from rl_pipeline.runs.checking import check, config_for_a_check
    from rl_pipeline.runs.playing import factory_for

    with _keeping_stdout_for(as_json), terminal.notices():
        make_importable(request.origin.code_folders)
        envs = factory_for(config_for_a_check(request.config), trust)
        envs.player_logs = request.folder.player_logs
        report, early_end = check(envs)
    page = out or (request.folder.check_report if request.config.log.report else None)
    _tell(report, as_json, page)
    if early_end is not None:
        raise early_end


def _folder_of(word: str, words: list[str]) -> RunFolder:
    path = Path(word).expanduser()
    if path.suffix in (".yaml", ".yml"):
        raise UserError(
            f"To check a trainer config, use:\n  {command_line(['learn', word, '--check'])}\n"
            f"To check an experiment:\n  {command_line(['check', f'experiment={word}'])}"
        )
    if SweepFolder(path).plan.is_file():
        raise UserError(f"{word} is a sweep. Name one of its runs, such as {path / '0'}.")
    folder = RunFolder(path)
    if not folder.config.is_file():
        raise UserError(f"There is no run at {word}: it has no config.yaml. A key needs a value.")
    if len(words) > 1:
        others = [each for each in words if each != word]
        again = command_line(["check", f"experiment={folder.config}", *others])
        raise UserError(f"A run's findings cannot be changed. To check its config anew:\n  {again}")
    return folder


def _check_run(folder: RunFolder, as_json: bool, out: Path | None) -> None:
    from rl_pipeline.runs.report import Report
    from rl_pipeline.runs.saved_findings import findings_from_metrics, findings_in_summary

    findings = findings_in_summary(folder)
    has_own_page = findings is not None and folder.report.is_file() and out is None
    if findings is None:
        findings = findings_from_metrics(folder)
        again = command_line(["check", f"experiment={folder.config}"])
        terminal.warn(
            "This run has no findings in a summary, so its checkpoint and its curves are read. To"
            f" look at its sensors and rewards too, use:\n  {again}"
        )
    report = Report(folder.read_config().get("exp_name"), findings)
    report.add_run(folder, folder.read_summary())
    _tell(report, as_json, out or folder.report, is_written=has_own_page)


def _tell(report: "Report", as_json: bool, page: Path | None, is_written: bool = False) -> None:
    if as_json:
        print(to_json({"findings": [finding._asdict() for finding in report.findings]}))
    else:
        report.show()
    if page is not None:
        with _keeping_stdout_for(as_json), terminal.optional("The page could not be written"):
            if not is_written:
                report.write(page)
            terminal.say(f"\nReport {terminal.shown(page)}")


def _keeping_stdout_for(as_json: bool) -> AbstractContextManager[object]:
    return redirect_stdout(sys.stderr) if as_json else nullcontext()
