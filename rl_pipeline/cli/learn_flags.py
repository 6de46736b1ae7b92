"""The flags of `learn`, which are mlagents-learn's. It imports none of the code that they run."""

from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any

ENV_ARGS = "--env-args"
EPILOG = """\
A flag beats the YAML file, and KEY=VALUE beats both.

examples:
  %(prog)s config/Ball.yaml --run-id=first
  %(prog)s config/Ball.yaml --run-id=first --resume
  %(prog)s config/Ball.yaml --run-id=seeds --env=Builds/Ball -m seed=0,1,2"""

# For each section of the YAML file: the flag, the type of its value, and its help.
FLAGS: dict[str, list[tuple[str, type, str]]] = {
    "checkpoint_settings": [
        ("--run-id", str, "names the run's folder (ppo)"),
        ("--results-dir", str, "where that folder is (results)"),
        ("--resume", bool, "carry the run on, also one that mlagents-learn began"),
        ("--force", bool, "start again, and move the old run aside"),
        ("--initialize-from", str, "start from the weights of the run with this id"),
        ("--inference", bool, "only play the weights of --resume or --initialize-from"),
        ("--load", bool, "the old name of --resume"),
        ("--train", bool, "has no effect: training is the default"),
    ],
    "env_settings": [
        ("--env", str, "a build; without one, the Editor"),
        ("--num-envs", int, "how many copies of the build run (1)"),
        ("--num-areas", int, "for a TrainingAreaReplicator (1)"),
        ("--base-port", int, "the first build's port (any free one)"),
        ("--seed", int, "-1 draws one, which is the default"),
        ("--timeout-wait", float, "the seconds that a build has to answer (60)"),
        ("--max-lifetime-restarts", int, "for each build; -1 sets no limit, which is the default"),
        ("--restarts-rate-limit-n", int, "restarts of each build in a period; -1 sets no limit"),
        ("--restarts-rate-limit-period-s", float, "the seconds in that period"),
    ],
    "engine_settings": [
        ("--time-scale", float, "game seconds per real second (20)"),
        ("--no-graphics", bool, "run builds without graphics; camera sensors need them"),
        ("--no-graphics-monitor", bool, "give graphics to the first build only"),
        ("--width", int, "of a build's window (84)"),
        ("--height", int, "of a build's window (84)"),
        ("--quality-level", int, "an index into the project's quality settings (5)"),
        ("--target-frame-rate", int, "-1 runs as fast as possible, which is the default"),
        ("--capture-frame-rate", int, "frames per second of game time (60)"),
    ],
    "torch_settings": [("--torch-device", str, "cpu, cuda, cuda:N or mps (whichever suits)")],
}
# Any other flag's key is its own name, with underscores.
YAML_KEYS = {
    "--env": "env_path",
    "--load": "load_model",
    "--train": "train_model",
    "--torch-device": "device",
}


def add_mlagents_flags(parser: ArgumentParser) -> None:
    """Each is stored under its dotted YAML key, and only if it is typed."""
    parser.usage = "%(prog)s [TRAINER.yaml] [FLAG ...] [KEY=VALUE ...]"
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = EPILOG
    groups = {section: parser.add_argument_group(section) for section in FLAGS}
    for section, flags in FLAGS.items():
        for flag, kind, summary in flags:
            key = YAML_KEYS.get(flag, flag.removeprefix("--").replace("-", "_"))
            value: dict[str, Any] = {"type": kind, "metavar": "TEXT" if kind is str else "N"}
            groups[section].add_argument(
                flag,
                dest=f"{section}.{key}",
                default=SUPPRESS,
                help=summary,
                **({"action": "store_true"} if kind is bool else value),
            )
    groups["env_settings"].add_argument(
        ENV_ARGS,
        dest="env_settings.env_args",
        default=SUPPRESS,
        nargs="*",
        metavar="WORD",
        help="the rest of the line goes to the build",
    )
    parser.add_argument(
        "--deterministic", action="store_true", help="with --inference: play the likeliest actions"
    )
    parser.add_argument(
        "--debug", action="store_true", help="print the settings that the YAML and flags became"
    )
    parser.add_argument(
        "--torch", "--tensorflow", dest="framework", action="store_true", help=SUPPRESS
    )


def parse_with_env_args(parser: ArgumentParser, words: Sequence[str]) -> Namespace:
    """argparse cannot give the rest of the line to a flag while it mixes flags with other words."""
    if ENV_ARGS not in words:
        return parser.parse_intermixed_args(words)
    place = words.index(ENV_ARGS)
    flags = parser.parse_intermixed_args(words[:place])
    setattr(flags, "env_settings.env_args", list(words[place + 1 :]))
    return flags


def typed_settings(flags: Namespace) -> dict[str, Any]:
    """The flags that were typed, by their dotted keys in the YAML file."""
    return {key: value for key, value in vars(flags).items() if key.partition(".")[0] in FLAGS}


def with_flag(words: Sequence[str], flag: str) -> list[str]:
    """A command with one more flag of ours, which must not go to the build."""
    place = words.index(ENV_ARGS) if ENV_ARGS in words else len(words)
    return [*words[:place], flag, *words[place:]]
