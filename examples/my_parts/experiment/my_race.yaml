# @package _global_
defaults:
  - override /env: unity_race
  - override /algo: ppo  # PPO's keys, and its settings for the race
  - override /reward: race

env:
  features: my_parts.FeaturesWithClock

reward:
  terms:
    edge: {_target_: my_parts.NearTheEdge, margin: 0.8}
  weights:
    edge: -0.05

model:
  encoder: {_target_: my_parts.GatedEncoder, width: 64}
  encoder_hidden_size_list: [64]

algo:
  _target_: my_parts.DualClipPPO
  dual_clip: 3.0
