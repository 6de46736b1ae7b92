# @package _global_
# The settings that every env has. Any other key goes to the env class's constructor.
env:
  _target_: ???
  # The number of copies of the env that collect experience for training.
  collector_env_num: 8
  # The most copies that evaluation may add. With 0, the training episodes are scored instead.
  evaluator_env_num: 10
  # The number of episodes in each evaluation.
  n_evaluator_episode: 20
  # Stop training once an evaluation reaches this score. null never stops early.
  stop_value: null
  # A class that turns the observation's named fields into the policy's input.
  features: null
  # How many of the latest observations the policy sees.
  frame_stack: 1
  # How many actions the policy chooses at once. They run open loop, with no observations between.
  horizon_steps: 1
