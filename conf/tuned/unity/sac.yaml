# @package _global_
# A gradient step takes about as long as ten steps of a typical scene.
max_env_step: 500_000
algo:
  learn:
    steps_per_update: 8
    entropy_weight: 0.05  # an episode is usually worth about 1, which a larger bonus would drown
