"""Training: the Hydra app, and `rl_pipeline.train`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra import version
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.composer import (
    CONFIG_NAME,
    Composer,
    chosen_options,
    plain_errors,
    register_resolvers,
    to_config,
)
from rl_pipeline.cli.usage import VERBS
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.files import CONF_DIR
from rl_pipeline.config.names import unescape
from rl_pipeline.config.shell import PROGRAM, command_line
from rl_pipeline.runs.preloading import preload
from rl_pipeline.utils.streams import safe_streams

if TYPE_CHECKING:
    from rl_pipeline.runs.run import Run

Setting = str | Mapping[str, Any]


def train(
    *settings: Setting | Sequence[Setting],
    run_dir: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> "Run":
    """Train one run, and return it with its `path` and `summary`.

    Settings are overrides as on the command line, lists of them, or nested dicts:

        train("env=cartpole", {"algo": {"learn": {"learning_rate": 1e-3}}})

    DI-engine's main and create configs are taken too: train((main_config, create_config)).
    A mistake in them raises `UserError`. `trust` lets the runs in `env.others` load their own code.
    """
    singles = [
        s for each in settings for s in ([each] if isinstance(each, str | Mapping) else each)
    ]
    words = [word for setting in _without_di_engine(singles) for word in _words(setting)]
    if run_dir is not None:
        words.append(f"hydra.run.dir={grammar.spell(run_dir)}")
    with _callers_hydra_version():
        composer = Composer(words, None if config_dir is None else Path(config_dir))
        composed = composer.check(composer.overrides)
    path = Path(composed.hydra.run.dir).absolute()

    from rl_pipeline.runs.process import borrowed_process

    with borrowed_process(), safe_streams():
        return _run_job(composed, composed.hydra, path, composer.code_folders, trust)


@contextmanager
def _callers_hydra_version() -> Iterator[None]:
    callers = version.getbase()
    try:
        yield
    finally:
        version.VersionBase.instance().version_base = callers


def _without_di_engine(settings: list[Setting]) -> list[Setting]:
    theirs = [each for each in settings if isinstance(each, Mapping) and "policy" in each]
    if not theirs:
        return settings
    from rl_pipeline.interop.di_engine.config import convert_dicts

    result = convert_dicts(theirs)
    if result.unsupported:
        raise UserError("\n".join(result.refusal()))
    with safe_streams():
        print(*result.account(), sep="\n")
    ours = [each for each in settings if not any(each is other for other in theirs)]
    return [result.options, result.values, *ours]


def _words(setting: Setting) -> Sequence[str]:
    if isinstance(setting, DictConfig):
        return _words(OmegaConf.to_container(setting, resolve=True))  # type: ignore[arg-type]
    if isinstance(setting, Mapping):
        return list(grammar.words_for(setting))
    return [setting]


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

    task = Task(composer, flags.trust)
    master = composer.compose(overrides, RunMode.MULTIRUN)
    if flags.multirun or master.hydra.mode == RunMode.MULTIRUN:
        _require_writable(Path(master.hydra.sweep.dir))
        composer.hydra.multirun(CONFIG_NAME, task, [*overrides, "hydra.mode=MULTIRUN"])
    else:
        _refuse_sweeps(flags.overrides, overrides, words)
        _require_writable(Path(composer.check(overrides, master).hydra.run.dir))
        with plain_errors():  # Hydra's own; the job's are returned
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


def _refuse_sweeps(typed: Sequence[str], overrides: Sequence[str], words: Sequence[str]) -> None:
    for word, override in zip(typed, overrides, strict=False):  # implied groups come last
        if grammar.parse(override).is_sweep_override():
            _, escaped_key, value = grammar.split_word(word)
            key = unescape(escaped_key)
            raise UserError(
                f"{word} gives several values. To run each of them, add -m:\n"
                f"  {command_line(['-m', *words])}\n"
                f"For one list, write {key}=[{value}]."
            )


def _require_writable(folder: Path) -> None:
    """Before Hydra, which would fail with a traceback."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UserError(f"Cannot write to {folder}: {existing} is not a writable folder.")


@dataclass
class Task:
    """What Hydra calls for a single run, or for each job of another sweeper than ours."""

    composer: Composer
    trust: bool

    def __call__(self, composed: DictConfig) -> float | Exception | None:
        from rl_pipeline.runs.folder import RunFolder

        register_resolvers()  # a launcher may have sent this to a new process
        hydra = HydraConfig.get()
        path = Path(hydra.runtime.output_dir)
        try:
            RunFolder(path).require_unused()  # before the slow imports
            preload()
            run = _run_job(composed, hydra, path, self.composer.code_folders, self.trust)
            return run.summary["eval"]["score_mean"]
        except Exception as error:
            if hydra.mode == RunMode.MULTIRUN:
                raise
            return error  # for `run` to raise, without the line that Hydra would put before it
        finally:
            if not any(path.iterdir()):  # Hydra made it, and then the job could not start
                path.rmdir()


def _run_job(
    composed: DictConfig, hydra: Any, path: Path, code_folders: Sequence[Path], trust: bool
) -> "Run":
    options, task = chosen_options(hydra), hydra.runtime.choices.get("task")
    config = to_config(composed, options)
    is_tuned = (CONF_DIR / "tuned" / f"{task}/{options.get('algo')}.yaml").exists()
    if not (is_tuned or task == "none" or config.demos):
        print(
            f"algo={options.get('algo')} does not get this env's tuned settings by itself. To start"
            f" from PPO's, give it `defaults: [ppo, /tuned/{task}/ppo, _self_]`."
        )

    from rl_pipeline.runs.folder import Origin, RunFolder
    from rl_pipeline.runs.run import run as start_run

    origin = Origin(options=options, code_folders=[*code_folders, Path.cwd()])
    if hydra.mode == RunMode.MULTIRUN:
        origin.sweep = Path(hydra.sweep.dir).absolute().name
    return start_run(config, RunFolder(path), origin, trust)
