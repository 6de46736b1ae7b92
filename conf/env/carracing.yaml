# @package _global_
# CarRacing from its pictures. A step is four frames, and the policy sees the last two steps in grey.
defaults:
  - gym
  - _self_
  - override /model: cnn
  - override /task: carracing
env:
  env_id: CarRacing-v3
  kwargs:
    continuous: false  # five choices; a new Gaussian policy would hold the brake half down
  wrappers:
    - _target_: gymnasium.wrappers.MaxAndSkipObservation
      skip: 4
    - gymnasium.wrappers.GrayscaleObservation
  frame_stack: 2
  manager: subprocess
  evaluator_env_num: 8
  n_evaluator_episode: 8
