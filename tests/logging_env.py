"""An env that logs to W&B by itself."""

import wandb
from gym_envs import Counter


class Chatty(Counter):
    def step(self, action):
        result = super().step(action)
        wandb.log({"count": self.count})
        return result
