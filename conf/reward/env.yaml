# The env's own reward.
defaults: [custom, _self_]
weights:
  env: 1.0      # as the env gives it
  clipped: 0.0  # the same, limited to clip_bounds
