# @package _global_
# A game's steps take longer than learning from them does, so these get the most from each one.
# Rollouts start small, for a quick start, and grow, for a steady finish. docs/fewer-steps.md has more.
max_env_step: 500_000
algo:
  collect:
    n_sample: {start: 256, end: 4096, updates: 150}
    gae_lambda: 0.9
    value_lambda: 0.98
  learn:
    batch_size: {start: 32, end: 512, updates: 150}
    epoch_per_collect: {start: 8, end: 3, updates: 150}
    reused_rollouts: 3
    max_megaflops: 20
    target_kl: 0.05
    recompute_adv: true
    centre_values: true
    adv_norm: peak
    learning_rate: {start: 1e-3, end: 0}
    entropy_weight: 0.005
