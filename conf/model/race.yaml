# The MLP for the race. Its features are already scaled, and standardising them slows learning.
defaults: [mlp, _self_]
obs_norm: false
