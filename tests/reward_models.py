"""Building reward models and the steps that they read."""

import numpy as np
import torch

from rl_pipeline.algos.signals.curiosity import Curiosity
from rl_pipeline.algos.signals.gail import GAIL
from rl_pipeline.algos.signals.mixture import Signals
from rl_pipeline.algos.signals.rnd import RND
from rl_pipeline.algos.signals.signal import RewardSignal
from rl_pipeline.config.signal_schema import CuriositySettings, GAILSettings, RNDSettings
from rl_pipeline.data.transitions import Transitions


def transitions(before, after=None, continuous=None, discrete=None):
    count = len(before)
    table = np.float32([*before, *(before if after is None else after)]).reshape(2 * count, -1)
    return Transitions(
        {"observation": table},
        np.arange(count),
        np.arange(count) + count,
        np.float32(np.zeros((count, 0)) if continuous is None else continuous),
        np.int64(np.zeros((count, 0)) if discrete is None else discrete),
    )


def signal_for(name, policy, expert=None, **settings):
    generator = torch.Generator().manual_seed(0)
    if name == "gail":
        checked = GAILSettings(demos="unread", **settings)
        model = GAIL(policy, checked, generator, expert, len(expert.row))
    elif name == "rnd":
        checked = RNDSettings(**settings)
        model = RND(policy, checked, generator)
    else:
        checked = CuriositySettings(**settings)
        model = Curiosity(policy, checked, generator)
    return RewardSignal(model, checked, epochs=1, batch_size=None)


def with_signals(kind, policy, signals, has_env_reward=True, **settings):
    """An algorithm of this kind, whose policy is given a head for each signal that it lacks."""
    for signal in signals:
        if signal.name not in policy.signal_heads:
            policy.add_value_head(signal.name)
    algorithm = kind(policy, torch.Generator().manual_seed(1), **settings)
    if signals:
        algorithm.use_signals(Signals(signals, has_env_reward))
    return algorithm


def fix_the_draws(monkeypatch, share, noise):
    """The expert's steps come in order, and every uniform and normal draw is the same."""
    monkeypatch.setattr(torch, "randint", lambda high, shape, **_: torch.arange(shape[0]) % high)
    monkeypatch.setattr(torch, "rand", lambda shape, **_: torch.full(shape, share))
    monkeypatch.setattr(torch, "randn", lambda shape, **_: torch.full(shape, noise))
