"""`import FILE`: an ML-Agents trainer config, or a DI-engine config, as an experiment."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.experiment_file import experiment_text, temporary_experiment
from rl_pipeline.cli.hydra.single_run import SingleRun
from rl_pipeline.cli.learn.weights import starting_values, starting_weights
from rl_pipeline.config.env_schema import EDITOR
from rl_pipeline.config.errors import MissingExtraError, UserError
from rl_pipeline.config.files import read_text
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config
from rl_pipeline.config.shell import command_line
from rl_pipeline.config.targets import build
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.di_engine import config as di_engine
from rl_pipeline.interop.mlagents import trainer_yaml
from rl_pipeline.interop.mlagents.trainer_config import (
    TrainerConfig,
    read_trainer_file,
    trainer_config,
)
from rl_pipeline.runs.users_files import write_users_file


def run(flags: Namespace) -> None:
    source = flags.file.expanduser()
    out = flags.out.expanduser()
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"--out {out}: an experiment's name ends in .yaml.")
    result = _convert(source, flags)
    if out.exists() and out.samefile(source):
        raise UserError(f"--out {out} is the file being imported. Choose another name.")

    write_users_file(out, _experiment_text(result, source))
    print(*result.account(), f"Wrote {out}.", sep="\n")
    print(f"Train with:\n  {command_line([f'experiment={out}'])}")
    if result.values["env"].get("executable") == EDITOR:
        print("That trains in the Editor. For a build, add env.executable=PATH.")


def _convert(source: Path, flags: Namespace) -> Conversion:
    is_python = source.suffix.lower() == ".py"
    content = read_text(source) if is_python else read_trainer_file(source)
    try:
        if is_python and (flags.behavior or flags.our_settings):
            raise UserError("--behavior and --our-settings are for ML-Agents' configs.")
        if isinstance(content, str):
            result = di_engine.convert_file(content)
        else:
            result = _convert_trainer(trainer_config(content, flags.behavior), flags)
        if result.unsupported and not flags.drop_unsupported:
            advice = command_line([*flags.words, "--drop-unsupported"])
            raise UserError(
                "\n".join([*result.refusal(), "To import it without them:", f"  {advice}"])
            )
        config = _checked(_experiment_text(result, source))
        if result.declared:
            _check_spaces(result, config)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    return result


def _convert_trainer(trainer: TrainerConfig, flags: Namespace) -> Conversion:
    result = trainer_yaml.convert(trainer, flags.drop_unsupported)
    if flags.our_settings:
        result.values = trainer_yaml.without_tuning(result.values)
    settings = trainer.file.checkpoint_settings
    for key in ("resume", "load_model", "inference"):
        if getattr(settings, key):
            result.left_out[f"checkpoint_settings.{key}"] = "an experiment trains a new run"
    try:
        starts = starting_values(starting_weights(trainer), result.values)
        result.values = merge(result.values, starts)
    except UserError as error:  # an experiment may be made where its files are not
        result.inexact["init_path or initialize_from"] = f"left out, so add init_from. {error}"
    return result


def _experiment_text(result: Conversion, source: Path) -> str:
    comments = [f"Imported from {source.name}.", *result.account()]
    return experiment_text(result.options, result.values, comments)


def _checked(experiment: str) -> Config:
    with temporary_experiment("imported", experiment) as file:
        return SingleRun(Composer([{"experiment": file}])).config


def _check_spaces(result: Conversion, config: Config) -> None:
    if ":" in result.values["env"]["env_id"]:  # building that would import a module
        result.inexact["env.env_id"] = "it names a module, so its spaces were not checked"
        return
    try:
        with closing(build(config.env, "env", copies=1)) as env:
            di_engine.check_against_env(result, env.spec)
    except MissingExtraError as error:
        result.inexact["env.env_id"] = f"its spaces were not checked. {error}"
