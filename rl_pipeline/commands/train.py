"""Training: the Hydra app, and `rl_pipeline.train`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rl_pipeline.commands import overrides as grammar
from rl_pipeline.commands.composer import (
    CONFIG_NAME,
    Composer,
    chosen_options,
    plain_errors,
    register_resolvers,
    to_config,
)
from rl_pipeline.commands.usage import VERBS
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.files import CONF_DIR
from rl_pipeline.config.nested import flatten
from rl_pipeline.config.shell import PROGRAM, command_line

if TYPE_CHECKING:
    from rl_pipeline.job import Run


def train(
    *settings: str | Sequence[str] | Mapping[str, Any],
    run_dir: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> "Run":
    """Train one run, and return it with its `path` and `summary`.

    Settings are overrides as on the command line, lists of them, or nested dicts:

        train("env=cartpole", {"algo": {"learn": {"learning_rate": 1e-3}}})

    A mistake in them raises `UserError`. `trust` lets the runs in `env.others` load their own code.
    """
    words = [word for setting in settings for word in _words(setting)]
    if run_dir is not None:
        words.append(f"hydra.run.dir={grammar.spell(run_dir)}")
    composer = Composer(words, None if config_dir is None else Path(config_dir))
    composed = composer.check(composer.overrides)
    path = Path(composed.hydra.run.dir).absolute()
    return _run_job(composed, composed.hydra, path, composer.code_folders, trust)


def _words(setting: str | Sequence[str] | Mapping[str, Any]) -> Sequence[str]:
    if isinstance(setting, DictConfig):
        return _words(OmegaConf.to_container(setting, resolve=True))  # type: ignore[arg-type]
    if isinstance(setting, Mapping):
        return [f"{key}={grammar.spell(value)}" for key, value in flatten(setting).items()]
    return [setting] if isinstance(setting, str) else setting


def run(words: Sequence[str]) -> None:
    parser = get_args_parser()
    parser.prog, parser.usage = PROGRAM, "%(prog)s [GROUP=OPTION ...] [KEY=VALUE ...]; see --help"
    parser.add_argument("--trust", action="store_true", help="let saved runs load their code")
    flags = parser.parse_intermixed_args(words)
    if flags.config_path or flags.config_name or flags.experimental_rerun:
        raise UserError("Add your own files with --config-dir DIR, or experiment=FILE.yaml.")
    if words and words[0].isalpha() and words[1:2] != ["="]:
        raise UserError(f"There is no verb {words[0]}. {suggest(words[0], VERBS)}")

    composer = Composer(flags.overrides, Path(flags.config_dir) if flags.config_dir else None)
    overrides = composer.overrides
    if flags.cfg or flags.info or flags.hydra_help or flags.shell_completion:
        _show(composer, parser, flags)
        return

    task = partial(_hydra_task, code_folders=composer.code_folders, trust=flags.trust)
    master = composer.compose(overrides, RunMode.MULTIRUN)
    if flags.multirun or master.hydra.mode == RunMode.MULTIRUN:
        for job_overrides in _jobs(composer, master):
            composer.check(job_overrides)
        _require_free(Path(master.hydra.sweep.dir), "multirun.yaml")
        composer.hydra.multirun(CONFIG_NAME, task, [*overrides, "hydra.mode=MULTIRUN"])
    else:
        _refuse_sweeps(flags.overrides, overrides, words)
        _require_free(Path(composer.check(overrides).hydra.run.dir), "config.yaml")
        job = composer.hydra.run(CONFIG_NAME, task, overrides, with_log_configuration=False)
        if isinstance(job.return_value, Exception):
            raise job.return_value


def _show(composer: Composer, parser: ArgumentParser, flags: Namespace) -> None:
    hydra, overrides = composer.hydra, composer.overrides
    with plain_errors():
        if flags.cfg and flags.multirun:
            raise UserError("--cfg shows one job. Leave out -m, and give each key one value.")
        if flags.cfg:
            composer.check(overrides)
            hydra.show_cfg(CONFIG_NAME, overrides, flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            hydra.show_info(flags.info, CONFIG_NAME, overrides)
        elif flags.hydra_help:
            hydra.hydra_help(CONFIG_NAME, parser, flags)
        else:
            hydra.shell_completion(CONFIG_NAME, flags.overrides)


def _jobs(composer: Composer, master: DictConfig) -> list[list[str]]:
    """Each job's overrides. A continuous range, which only a search can fill in, is left out."""
    in_config = [
        f"{key}={value}" for key, value in (master.hydra.sweeper.get("params") or {}).items()
    ]
    with plain_errors():
        parser = OverridesParser.create(composer.hydra.config_loader)
        parsed = parser.parse_overrides(in_config + composer.overrides)
    listed = [each for each in parsed if each.is_discrete_sweep() or not each.is_sweep_override()]
    return BasicSweeper.split_arguments(listed, max_batch_size=None)[0]


def _refuse_sweeps(typed: Sequence[str], overrides: Sequence[str], words: Sequence[str]) -> None:
    for word, override in zip(typed, overrides, strict=False):  # implied groups come last
        if grammar.parse(override).is_sweep_override():
            key, _, value = word.partition("=")
            raise UserError(
                f"{word} gives several values. To run each of them, add -m:\n"
                f"  {command_line(['-m', *words])}\n"
                f"For one list, write {key}=[{value}]."
            )


def _require_free(folder: Path, marker: str) -> None:
    """Before Hydra, which would fail with a traceback or write over an earlier sweep's record."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UserError(f"Cannot write to {folder}: {existing} is not a writable folder.")
    if (folder / marker).exists():
        raise UserError(f"{folder} already holds {marker}. Choose another folder.")


def _hydra_task(
    composed: DictConfig, code_folders: Sequence[Path], trust: bool
) -> float | Exception | None:
    """Returns the score, which is what a search maximises."""
    register_resolvers()  # a launcher may have sent this to a new process
    hydra = HydraConfig.get()
    path = Path(hydra.runtime.output_dir)
    try:
        return _run_job(composed, hydra, path, code_folders, trust).summary["eval"]["score_mean"]
    except Exception as error:
        if hydra.mode != RunMode.MULTIRUN:
            return error  # for `run` to raise, without the line that Hydra would put before it
        # Hydra reports only a sweep's first failure, and only once the sweep is over.
        print(f"Job {hydra.job.num} failed: {type(error).__name__}: {error}", file=sys.stderr)
        raise
    finally:
        if not any(path.iterdir()):  # Hydra made it, and then the job could not start
            path.rmdir()


def _run_job(
    composed: DictConfig, hydra: Any, path: Path, code_folders: Sequence[Path], trust: bool
) -> "Run":
    options = chosen_options(hydra)
    config = to_config(composed, options)
    sweep = Path(hydra.sweep.dir).absolute().name if hydra.mode == RunMode.MULTIRUN else None

    task = hydra.runtime.choices.get("task")
    if (
        task != "none"
        and not config.demos
        and not (CONF_DIR / "tuned" / f"{task}/{options.get('algo')}.yaml").exists()
    ):
        print(
            f"algo={options.get('algo')} does not get this env's tuned settings by itself. To start"
            f" from PPO's, give it `defaults: [ppo, /tuned/{task}/ppo, _self_]`."
        )

    from rl_pipeline.job import Job
    from rl_pipeline.runs.folder import Origin, RunFolder

    return Job(
        config, RunFolder(path), Origin(options=options, code_folders=code_folders), trust
    ).run()
