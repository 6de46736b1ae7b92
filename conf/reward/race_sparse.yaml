# A sparse reward for the race: only checkpoints and finishing are rewarded.
defaults: [race, _self_]
weights:
  progress: 0.0
  fall: 0.0
  time: 0.0
