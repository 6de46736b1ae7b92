# The Nature CNN (Mnih et al., 2015) for images of 36 x 36 or more.
# Vector observations are concatenated with the output of the convolutions.
defaults: [mlp, _self_]
encoder_hidden_size_list: [32, 64, 64, 512]
kernel_size: [8, 4, 3]
stride: [4, 2, 1]
share_encoder: true
activation: relu
goal_conditioning_type: none  # a hypernetwork for so wide a layer would not fit in memory
