# The race with no guidance between checkpoints.
defaults: [race, _self_]
weights:
  progress: 0.0
  fall: 0.0
  time: 0.0
