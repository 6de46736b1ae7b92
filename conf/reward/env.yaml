# The env's own reward.
defaults: [custom, _self_]
weights:
  env: 1.0      # the reward as the env gives it
  clipped: 0.0  # the same reward, clipped to clip_bounds
