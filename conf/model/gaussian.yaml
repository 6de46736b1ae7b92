# The MLP, for continuous actions only: any other env is refused.
defaults: [mlp, _self_]
action_kind: gaussian
