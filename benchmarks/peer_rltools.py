"""One workload in RLtools. Prints steps a second, after compiling and an untimed update.

PYTHON peer_rltools.py WORKLOAD 1
"""

import sys
import time

import gymnasium
import numpy as np
import rltools
from workloads import WORKLOADS

work = WORKLOADS[sys.argv[1]]


def make_env() -> gymnasium.Env:
    """RLtools takes only actions in [-1, 1]. A rescaling wrapper would add to its time."""
    env = gymnasium.make(work.env_id)
    env.action_space = gymnasium.spaces.Box(-1, 1, env.action_space.shape, np.float32)
    return env


trainer = rltools.PPO(
    make_env,
    enable_evaluation=False,
    force_blas=True,  # or it quietly builds without one
    STEP_LIMIT=work.timed_updates + 2,
    N_ENVIRONMENTS=work.envs,
    ON_POLICY_RUNNER_STEPS_PER_ENV=work.steps,
    BATCH_SIZE=work.batch_size,
    N_EPOCHS=work.epochs,
    ACTOR_HIDDEN_DIM=work.width,
    CRITIC_HIDDEN_DIM=work.width,
).State(0)
trainer.step()
started = time.perf_counter()
for _ in range(work.timed_updates):
    trainer.step()
print(work.rollout * work.timed_updates / (time.perf_counter() - started))
