# What model=mlp, and every model built on it, has under algo=sac. The critics have the same widths.
encoder_hidden_size_list: [128, 128]
activation: relu
sigma_type: conditioned
bound_type: squash
initial_log_std: 0.0
log_std_bounds: [-20.0, 2.0]
