# A multilayer perceptron. Its inputs and its kind of action come from the env.
_target_: rl_pipeline.Policy
action_kind: any                    # any, or insist on gaussian or categorical
obs_norm: true                      # standardise vector observations by running statistics
encoder: null                       # your own module, ahead of the layers below; null: flatten
encoder_hidden_size_list: [64, 64]  # widths of the hidden layers
share_encoder: false                # whether actor and critic use the same hidden layers
activation: tanh                    # tanh, relu, elu or silu
actor_head_layer_num: 0             # further hidden layers for the actor alone...
actor_head_hidden_size: 64          # ...and their width
critic_head_layer_num: 0            # further hidden layers for the critic alone...
critic_head_hidden_size: 64         # ...and their width
sigma_type: independent             # the std: fixed, independent (learnt) or conditioned (on the state)
initial_log_std: 0.0                # where the log std starts; actions span [-1, 1]
log_std_bounds: [-5.0, 2.0]         # the log std stays within these
