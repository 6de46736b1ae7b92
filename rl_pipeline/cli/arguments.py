"""The command line's verbs, flags and help. It imports none of the code that they run."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from rl_pipeline import __version__
from rl_pipeline.cli.learn_flags import add_mlagents_flags, parse_with_env_args
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.files import CONF_DIR, EXPERIMENTS_DIR
from rl_pipeline.config.shell import PROGRAM

TRAIN = "train"  # what happens when no verb is given
USAGE = "%(prog)s [GROUP=OPTION ...] [KEY=VALUE ...] [FLAG ...]\n       %(prog)s VERB ..."
DESCRIPTION = """\
Train game agents with PPO, A2C or POCA, alone or by self-play.

examples:
  {program} learn config/Ball.yaml --run-id=first
  {program} algo=ppo env=unity_race
  {program} check env=unity env.executable=editor
  {program} env=unity env.executable=Builds/MyGame
  {program} env=gym env.env_id=Acrobot-v1 max_env_step=2e5 hydra.run.dir=my_run
  {program} -m env=cartpole algo=ppo,a2c seed=0,1,2

groups:
{groups}"""
INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class ParserExit(Exception):
    """The end of a command that argparse has answered itself, with help or with an error."""

    def __init__(self, status: int) -> None:
        self.status = status


class Parser(ArgumentParser):
    """An argument parser that leaves it to its caller to end the process."""

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        print(message or "", end="", file=sys.stderr)
        raise ParserExit(status)


def parse(words: Sequence[str]) -> Namespace:
    """The flags, with `verb`, and with `words` for messages that repeat the command.

    argparse cannot mix flags with KEY=VALUE words in a parser that has subparsers, so the words
    go straight to the verb's own parser.
    """
    program, verbs = _program_parser()
    if words and words[0] in verbs:
        parse_words = (
            parse_with_env_args if words[0] == "learn" else ArgumentParser.parse_intermixed_args
        )
        flags = parse_words(verbs[words[0]], words[1:])
    else:
        flags = _parse_training(words, program, list(verbs))
    flags.words = list(words)
    flags.group = None  # the processes that share the run, under torchrun or srun
    return flags


def training_parser() -> ArgumentParser:
    parser = Parser(PROGRAM, USAGE, add_help=False)
    parser.add_argument("overrides", nargs="*", default=[], help="GROUP=OPTION or KEY=VALUE")
    _add_training_flags(parser)
    parser.set_defaults(verb=TRAIN)
    return parser


def _parse_training(words: Sequence[str], program: ArgumentParser, verbs: list[str]) -> Namespace:
    parser = training_parser()
    for names in (("--config-path", "-cp"), ("--config-name", "-cn"), ("--experimental-rerun",)):
        parser.add_argument(*names, dest="own_config", help=SUPPRESS)  # Hydra's, to be refused
    flags, unknown = parser.parse_known_intermixed_args(words)
    if flags.help:
        program.print_help()
        program.exit()
    if words and words[0].isalpha() and list(words[1:2]) != ["="]:
        raise UserError(f"There is no verb {words[0]}. {suggest(words[0], verbs)}")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}; see --help")
    if flags.own_config:
        raise UserError("Add your own files with --config-dir DIR, or experiment=FILE.yaml.")
    return flags


def _program_parser() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The parser whose help describes the whole program, and its subparser for each verb."""
    program = Parser(
        PROGRAM,
        USAGE,
        DESCRIPTION.format(program=PROGRAM, groups=_groups()),
        formatter_class=RawDescriptionHelpFormatter,
        add_help=False,
    )
    subparsers = program.add_subparsers(
        prog=PROGRAM, title="verbs", metavar="VERB", help="each has its own --help"
    )

    def add_verb(verb: str, add_arguments: Callable[[ArgumentParser], None], summary: str) -> None:
        sentence = f"{summary[0].upper()}{summary[1:]}."
        parser = subparsers.add_parser(verb, help=summary, description=sentence)
        parser.set_defaults(verb=verb)
        add_arguments(parser)

    add_verb("learn", _learn, "train as mlagents-learn does, with its YAML file and flags")
    add_verb("check", _check, "say why an agent is not learning, or would not")
    add_verb("evaluate", _evaluate, "score a saved policy")
    add_verb("play", _play, "show a saved policy playing")
    add_verb("record", _record, "write a saved policy's play as demonstrations")
    add_verb("resume", _resume, "carry on a run or a sweep")
    add_verb("compare", _compare, "rank runs and sweeps, and write a report")
    add_verb("export", _export, "write a policy for Unity or MLGame3D")
    add_verb("import", _import, "convert an ML-Agents or DI-engine config")
    _add_training_flags(program)
    return program, dict(subparsers.choices)


def _groups() -> str:
    def options(folder: Path) -> str:
        return ", ".join(sorted(path.stem for path in folder.glob("*.yaml")))

    groups = {group: options(CONF_DIR / group) for group in ("env", "algo", "model", "reward")}
    groups["experiment"] = f"{options(EXPERIMENTS_DIR)}, or a YAML file"
    return "\n".join(f"  {group:<12}{names}" for group, names in groups.items())


def _add_training_flags(parser: ArgumentParser) -> None:
    """Most are those of any Hydra app, under the same names."""
    add = parser.add_argument_group("flags for training").add_argument
    add(
        "-m",
        "--multirun",
        action="store_true",
        help="run every combination of comma-separated values",
    )
    add("-r", "--run", action="store_true", help="train one run, which is the default")
    add(
        "-cd",
        "--config-dir",
        metavar="DIR",
        help="also find options, experiments and Python modules in DIR",
    )
    add(
        "--trust",
        action="store_true",
        help="let saved runs load the code or start the builds that they name",
    )
    add(
        "-c",
        "--cfg",
        choices=["job", "hydra", "all"],
        help="--cfg job prints every key with its value, and stops",
    )
    add("--resolve", action="store_true", help="with --cfg: resolve interpolations first")
    add("-p", "--package", metavar="KEY", help="with --cfg: print only this section")
    add(
        "-i",
        "--info",
        nargs="?",
        const="all",
        choices=INFO_TOPICS,
        metavar="TOPIC",
        help=f"print how Hydra composes the config: {', '.join(INFO_TOPICS)}",
    )
    add(
        "-sc",
        "--shell-completion",
        action="store_true",
        help='for bash or zsh: eval "$(rl-pipeline -sc install=bash)"; for fish:'
        " rl-pipeline -sc install=fish | source; uninstall=SHELL undoes it",
    )
    add("--hydra-help", action="store_true", help="list Hydra's own groups")
    add(
        "--version",
        action="version",
        version=f"rl_pipeline {__version__}",
        help="print the version",
    )
    add("-h", "--help", action="store_true", help="print this help")


def _add_saved_run(
    parser: ArgumentParser,
    what: str = "a run folder (its best policy), a checkpoint or wandb:ARTIFACT",
) -> None:
    parser.add_argument("run", metavar="RUN", help=what)
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="changes to its config"
    )
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where your modules are")
    parser.add_argument(
        "--trust", action="store_true", help="let the run load the code or start the build it names"
    )


def _learn(parser: ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="WORD", help="the YAML file, and any KEY=VALUE"
    )
    add_mlagents_flags(parser)
    ours = parser.add_argument_group("flags that mlagents-learn lacks")
    _add_translation_flags(ours.add_argument)
    add = ours.add_argument
    add("--check", action="store_true", help="play briefly, and say what would hinder learning")
    add("--json", action="store_true", help="with --check: print the findings as one object")
    add("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    add("--cfg", choices=["job"], help="print every key with its value, and stop")
    add("--config-dir", type=Path, metavar="DIR", help="where your options and modules are")
    add("--trust", action="store_true", help="let saved runs load the code that they name")


def _check(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "overrides",
        nargs="*",
        default=[],
        metavar="WORD",
        help="a run's folder, or else GROUP=OPTION and KEY=VALUE as for training",
    )
    add("--json", action="store_true", help="print the findings as one object")
    add("--out", type=Path, metavar="FILE.html", help="where to write the page")
    add("-cd", "--config-dir", type=Path, metavar="DIR", help="where your options and modules are")
    add("--trust", action="store_true", help="let saved runs load the code that they name")
    parser.epilog = "It plays for up to check.seconds, which is 30, or until max_env_step."


def _add_saved_policies(parser: ArgumentParser) -> None:
    _add_saved_run(parser)
    parser.add_argument("--policy", metavar="NAME", help="which one, where the run has several")


def _evaluate(parser: ArgumentParser) -> None:
    _add_saved_policies(parser)
    parser.add_argument("--json", action="store_true", help="print one object, as in summary.json")


def _play(parser: ArgumentParser) -> None:
    _add_saved_policies(parser)
    parser.add_argument("--out", type=Path, metavar="FILE.gif", help="default: RUN/play.gif")


def _record(parser: ArgumentParser) -> None:
    _add_saved_policies(parser)
    parser.add_argument("--out", type=Path, metavar="FILE.npz", required=True)
    parser.epilog = "env.n_evaluator_episode says how many episodes."


def _resume(parser: ArgumentParser) -> None:
    _add_saved_run(parser, "a run's folder, or a sweep's")


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="DIR",
        help="runs, folders of them, or wandb:ENTITY/PROJECT[/GROUP]",
    )
    parser.add_argument("--json", action="store_true", help="print one object, not the table")
    parser.add_argument("--score", metavar="NAME", help="rank by this metric, such as success_rate")
    parser.add_argument("--target", type=float, metavar="SCORE", help="time the way to this score")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the one DIR, or else ./comparison"
    )
    parser.add_argument("--policy", metavar="NAME", help="rank by this one, and not by the first")
    add = parser.add_argument_group(
        "for a competitive game, whose runs play each other"
    ).add_argument
    add("--games", type=int, metavar="N", help="for each pair of runs; default: 100")
    add("--env", metavar="PATH", help="a Unity build to play in; default: the runs' own")
    add("--config-dir", type=Path, metavar="DIR", help="where your modules are")
    add(
        "--trust",
        action="store_true",
        help="let the runs load the code or start the build they name",
    )


def _export(parser: ArgumentParser) -> None:
    _add_saved_policies(parser)
    parser.add_argument("--to", choices=["onnx", "mlplay"], help="default: mlplay for the race")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: in the run folder")


def _import(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="TRAINER.yaml or CONFIG.py")
    parser.add_argument("--out", type=Path, metavar="FILE.yaml", required=True)
    _add_translation_flags(parser.add_argument)


def _add_translation_flags(add: Callable[..., object]) -> None:
    add("--behavior", metavar="NAME", help="train only this one, and not them all")
    add("--our-settings", action="store_true", help="use our hyperparameters, and not the file's")
    add("--drop-unsupported", action="store_true", help="leave out what we lack or cannot find")
