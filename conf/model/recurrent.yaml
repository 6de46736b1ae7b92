# The MLP with an LSTM, for tasks in which one observation is not enough.
defaults: [mlp, _self_]
memory_size: 128
