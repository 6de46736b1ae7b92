"""Four parts of your own, plugged in with no change to rl_pipeline:

python -m rl_pipeline --config-dir examples/my_parts experiment=my_race
"""

import math

import numpy as np
import torch
from torch import nn

import rl_pipeline


class FeaturesWithClock(rl_pipeline.RaceFeatures):
    """The built-in features, and how much of the time limit has gone."""

    fields = (*rl_pipeline.RaceFeatures.fields, "current_time_normalized")

    def __call__(self, fields):
        clock = fields["current_time_normalized"][:, np.newaxis]
        return np.concatenate([super().__call__(fields), clock], axis=1)


class NearTheEdge:
    """A reward term: 1 at the very edge of the water or a wall, and 0 from `margin` metres."""

    fields = ("directional_terrain.distance",)

    def __init__(self, margin=1.0):
        self.margin = margin

    def __call__(self, transition):
        nearest = transition.after["directional_terrain.distance"].min(axis=1)
        return np.maximum(1 - nearest / self.margin, 0)


class GatedEncoder(nn.Module):
    """A gated linear unit over all the parts of the observation."""

    def __init__(self, shapes, width=64):
        super().__init__()
        self.layer = nn.Linear(sum(math.prod(shape) for shape in shapes.values()), 2 * width)
        self.output_size = width

    def forward(self, parts):
        flat = torch.cat([part.flatten(1) for part in parts.values()], dim=1)
        return nn.functional.glu(self.layer(flat))


class DualClipPPO(rl_pipeline.PPO):
    """PPO that also bounds the loss of steps with a negative advantage (Ye et al., 2020)."""

    def __init__(self, policy, generator, dual_clip=3.0, **settings):
        super().__init__(policy, generator, **settings)
        self.dual_clip = dual_clip

    def policy_loss(self, log_prob, minibatch):
        ratio = (log_prob - minibatch.log_prob).exp()
        advantage = minibatch.advantage
        clipped = ratio.clamp(1 - self.clip_ratio, 1 + self.clip_ratio)
        gain = torch.minimum(ratio * advantage, clipped * advantage)
        bounded = (advantage < 0) & (gain < self.dual_clip * advantage)
        self.record("policy/dual_clip_fraction", bounded.float().mean())
        return -torch.where(bounded, self.dual_clip * advantage, gain).mean()
