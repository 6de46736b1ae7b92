# IMPALA's residual network (Espeholt et al., 2018), as ML-Agents has it, for images of 15 x 15 or
# more. For its other visual encoders, set vis_encode_type.
defaults: [mlp, _self_]
vis_encode_type: resnet
encoder_hidden_size_list: [128]
share_encoder: true
activation: relu
