"""--help."""

from argparse import ArgumentParser

from rl_pipeline.config.files import CONF_DIR, EXPERIMENTS_DIR
from rl_pipeline.config.shell import PROGRAM

VERBS = {
    "evaluate": ("RUN [KEY=VALUE ...] [--json]", "score a saved policy"),
    "play": ("RUN [KEY=VALUE ...]", "show a saved policy playing"),
    "record": ("RUN --out FILE.npz", "write its play as demonstrations"),
    "resume": ("RUN [KEY=VALUE ...]", "carry on a run or a sweep"),
    "compare": ("DIR ... [--json]", "rank runs and sweeps, and write a report"),
    "export": ("RUN --to onnx|mlplay --out FILE", "write a policy for Unity or MLGame3D"),
    "import": ("FILE --out FILE.yaml", "convert an ML-Agents or DI-engine config"),
}

HELP = """\
Train game agents with PPO or A2C.

  {program} [GROUP=OPTION ...] [KEY=VALUE ...]
  {program} VERB ...

Examples
  {program} algo=ppo env=unity_race
  {program} env=unity env.executable=Builds/MyGame
  {program} env=gym env.env_id=Acrobot-v1 max_env_step=2e5
  {program} -m env=cartpole algo=ppo,a2c seed=0,1,2

Groups
{groups}

Verbs (RUN is a run folder or a checkpoint; each verb has its own --help)
{verbs}

Flags
  -m, --multirun     run every combination of comma-separated values
  --cfg job          print every key with its value, and stop
  --config-dir DIR   also find options, experiments and Python modules in DIR
  hydra.run.dir=DIR  write the run to DIR
  --trust            let saved runs load the code or start the builds that they name
  --hydra-help       list Hydra's other flags
  --version          print the version"""


def print_help() -> None:
    folders = {group: CONF_DIR / group for group in ("env", "algo", "model", "reward")}
    options = {
        group: ", ".join(sorted(path.stem for path in folder.glob("*.yaml")))
        for group, folder in (folders | {"experiment": EXPERIMENTS_DIR}).items()
    }
    options["experiment"] += ", or a YAML file"
    groups = "\n".join(f"  {group:<12}{names}" for group, names in options.items())
    verbs = "\n".join(f"  {f'{verb} {use}':<46}{does}" for verb, (use, does) in VERBS.items())
    print(HELP.format(program=PROGRAM, groups=groups, verbs=verbs))


def verb_parser(verb: str) -> ArgumentParser:
    does = VERBS[verb][1]
    return ArgumentParser(prog=f"{PROGRAM} {verb}", description=f"{does[0].upper()}{does[1:]}.")
