"""Playing policies in their game until it is stopped, as `learn --inference` does."""

import torch

from rl_pipeline.config.schema import Config
from rl_pipeline.runs import terminal
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.mirrors.mlagents.summaries import Summaries
from rl_pipeline.runs.playing import factory_for
from rl_pipeline.training.opponents import PolicyPlayer
from rl_pipeline.training.seeding import Stream, seed_for
from rl_pipeline.training.trainee import Trainee


def play_until_stopped(config: Config, deterministic: bool, trust: bool) -> None:
    """The policies that a run with this config would start from. It learns and writes nothing."""
    seed = seed_for(config, Stream.FINAL_EVALUATION)
    generator = None if deterministic else torch.Generator().manual_seed(seed)
    players: dict[str, PolicyPlayer] = {}  # this and the next two are by role
    summaries: dict[str, Summaries] = {}
    env_steps: dict[str, int] = {}

    def add_player(trainee: Trainee) -> None:
        trainee.policy.eval()
        players[trainee.role] = PolicyPlayer(trainee.live.new_controller(), generator)
        summaries[trainee.role] = Summaries(training, trainee, board=None, is_training=False)
        env_steps[trainee.role] = trainee.counters.env_steps
        source = trainee.config.init_from
        weights = terminal.shown(source) if source else "untrained weights"
        terminal.say(f"Playing {weights}, without learning or saving. Ctrl-C ends it.", "bold")

    envs = factory_for(config, trust, is_watched=True)
    with terminal.notices(), open_training(envs) as training:
        assert training.roles is not None
        training.trainer.for_each_trainee(add_player)
        steps = training.roles.reset(seed)
        while True:
            for role, step in steps.items():
                players[role].observe(step)
                summaries[role].note_step(step, env_steps[role])
                env_steps[role] += len(step.decisions.agents)
            steps = training.roles.step({role: players[role].act() for role in steps})
