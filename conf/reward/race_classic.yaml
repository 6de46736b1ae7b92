# The reward of the usual MLGame3D PPO script.
defaults: [race, _self_]
weights:
  progress: 2.0
  time: 0.0
