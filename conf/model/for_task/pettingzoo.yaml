# What model=mlp, and every model built on it, has under env=pettingzoo.
encoder_hidden_size_list: [128, 128]
activation: relu
