# @package _global_
# The settings that every env has. Any other key goes to the env class's constructor.
env:
  _target_: ???
  collector_env_num: 8     # copies that collect experience
  evaluator_env_num: 10    # at most this many further copies evaluate; 0: score training episodes
  n_evaluator_episode: 20  # episodes an evaluation
  stop_value: null         # stop once an evaluation scores this much; null: never
  features: null           # a class that turns named fields into the policy's input
  frame_stack: 1           # how many of its latest observations the policy sees
  horizon_steps: 1         # actions that the policy chooses at once, which then run open loop
