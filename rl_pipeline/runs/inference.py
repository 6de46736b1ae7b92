"""Playing a policy in its game until it is stopped, as `learn --inference` does."""

from rl_pipeline.config.schema import Config
from rl_pipeline.runs import terminal
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.mirrors.mlagents.summaries import Summaries
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.training.assembly import build_controller
from rl_pipeline.training.controller import play
from rl_pipeline.training.seeding import Stream, seed_for


def play_until_stopped(config: Config, deterministic: bool, trust: bool) -> None:
    """The policy that a run with this config would start from. It learns and writes nothing."""
    envs = EnvFactory(config, prepare_process(config), trust, is_watched=True)
    with terminal.notices(), open_training(envs) as training:
        assert training.collector is not None
        config = training.config
        controller = build_controller(config, training.spec, training.trainer.policy.eval())
        summaries = Summaries(training, board=None, is_training=False)
        weights = terminal.shown(config.init_from) if config.init_from else "untrained weights"
        terminal.say(f"Playing {weights}, without learning or saving. Ctrl-C ends it.", "bold")

        env_steps = training.trainer.counters.env_steps
        seed = seed_for(config, Stream.FINAL_EVALUATION)
        for step, _ in play(training.collector.env, controller, seed, deterministic):
            summaries.note_step(step, env_steps)
            env_steps += len(step.decisions.agents)
