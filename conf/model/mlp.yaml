# A multilayer perceptron. Its inputs and its kind of action come from the env.
_target_: rl_pipeline.Policy
action_kind: any                    # any, or insist on gaussian or categorical
obs_norm: true                      # standardise all but the convolved parts by running statistics
encoder: null                       # your own module, ahead of the layers below; null: flatten
encoder_hidden_size_list: [64, 64]  # channels of each convolution, then widths of hidden layers
kernel_size: []                     # one entry for each convolution over images...
stride: []                          # ...in both lists
image_layout: auto                  # channels_first or channels_last, where the env does not say; auto: by shape
activate_encoder_output: true       # whether the last hidden layer has an activation
share_encoder: false                # whether actor and critic use the same hidden layers
memory_size: 0                      # an LSTM's state, of which half is its width; 0: no memory
sequence_length: 16                 # how many steps back the memory's gradient reaches
activation: tanh                    # tanh, relu, elu or silu
critic_activation: null             # for the critic's own layers; null: the same
actor_head_layer_num: 0             # further hidden layers for the actor alone...
actor_head_hidden_size: 64          # ...and their width
critic_head_layer_num: 0            # further hidden layers for the critic alone...
critic_head_hidden_size: 64         # ...and their width
weight_init: orthogonal             # orthogonal, torch (PyTorch's own) or di_engine_ppo
sigma_type: independent             # the std: fixed, independent (learnt) or conditioned (on the state)
initial_log_std: 0.0                # where the log std starts; actions span [-1, 1]
log_std_bounds: [-5.0, 2.0]         # the log std stays within these
bound_type: null                    # tanh squashes the mean into [-1, 1]
randn_clip_value: 10.0              # samples stay within this many stds of the mean
