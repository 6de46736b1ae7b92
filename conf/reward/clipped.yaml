# The env's reward, clipped to [-1, 1]. The score stays unclipped.
defaults: [env, _self_]
weights:
  env: 0.0
  clipped: 1.0
