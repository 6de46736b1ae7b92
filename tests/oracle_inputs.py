"""The weights and steps on which our reward models and ML-Agents' are compared.

benchmarks/signal_oracle.py imports this under ML-Agents' own Python, so it needs only NumPy.
"""

import numpy as np

SEEDS = range(5)
STEPS, SIZE, WIDTH = 6, 5, 4
CONTINUOUS, BRANCHES = 2, (3, 2)
SHARE, NOISE = 0.25, 0.5  # in place of every uniform and every normal draw
KL_WEIGHT = 0.3
CASES = {
    "curiosity": {},
    "rnd": {},
    "gail": {},
    "gail with actions": {"use_actions": True},
    "gail with a bottleneck": {"use_vail": True},
}


def draw_weights(shapes, seed):
    """By their names in ML-Agents. The legacy generator gives the same in every NumPy."""
    rng = np.random.RandomState(seed)
    return {
        name: np.float32(rng.normal(size=shapes[name]) / np.sqrt(np.prod(shapes[name][1:])))
        for name in sorted(shapes)
    }


def draw_steps(seed):
    rng = np.random.RandomState(seed)
    return {
        "before": np.float32(rng.normal(size=(STEPS, SIZE))),
        "after": np.float32(rng.normal(size=(STEPS, SIZE))),
        "continuous": np.float32(rng.uniform(-1, 1, (STEPS, CONTINUOUS))),
        "discrete": rng.randint(BRANCHES, size=(STEPS, len(BRANCHES))).astype(np.int64),
    }
