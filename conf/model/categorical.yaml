# The MLP, for discrete actions only (one branch or several): any other env is refused.
defaults: [mlp, _self_]
action_kind: categorical
