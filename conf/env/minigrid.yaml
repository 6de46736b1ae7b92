# @package _global_
# Any MiniGrid task: env=minigrid env.env_id=ID. The agent sees the 7 x 7 cells before it, and not
# the mission's text.
defaults:
  - gym
  - _self_
  - override /task: minigrid
eval:
  deterministic: false  # with no memory, a greedy policy can turn on the spot for ever
env:
  env_id: MiniGrid-DoorKey-5x5-v0
  wrappers: [minigrid.wrappers.ImgObsWrapper, gymnasium.wrappers.FlattenObservation]
