# The Nature CNN (Mnih et al., 2015) over images of 36 x 36 or more. Vectors join after it.
defaults: [mlp, _self_]
encoder_hidden_size_list: [32, 64, 64, 512]
kernel_size: [8, 4, 3]
stride: [4, 2, 1]
share_encoder: true
activation: relu
