# @package _global_
# A search for PPO's settings on the race, at a small budget.
defaults:
  - override /env: unity_race
  - override /algo: ppo
max_env_step: 250_000
env:
  evaluator_env_num: 25
  n_evaluator_episode: 100
algo:
  learn:
    entropy_weight: 0.0  # the default's exploration pays only over a full budget
log:
  curves: false
  film: false
hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 30
    params:
      algo.learn.learning_rate.start: tag(log, interval(1e-4, 2e-2))
      algo.learn.epoch_per_collect: int(interval(1, 4))
      algo.learn.batch_size: 256, 512, 1024, 2048
      algo.collect.discount_factor: interval(0.9, 0.995)
      algo.collect.gae_lambda: interval(0.7, 0.98)
