# A multilayer perceptron. Its input shapes and its kind of action come from the env.
defaults:
  - _self_
  - optional for_task@_here_: ${task}
  - optional for_algo@_here_: ${algo}
_target_: rl_pipeline.Policy
# `any` follows the env. gaussian accepts only continuous actions, categorical only discrete ones.
action_kind: any
# Standardise observations by their running statistics, except images that go through convolutions.
obs_norm: true
# Standardised observations are clipped to this many standard deviations.
obs_clip: 10.0
# Your own module, which runs before the layers below. null just flattens the observation.
encoder: null
# The number of channels in each convolution, if any, and then the width of each hidden layer.
encoder_hidden_size_list: [64, 64]
# The kernel size of each convolution over images.
kernel_size: []
# The stride of each convolution.
stride: []
# One of ML-Agents' encoders for each image, if there are any: simple, nature_cnn, resnet, match3 or
# fully_connected. It ends in a layer as wide as the first hidden layer. `kernel_size` and `encoder`
# take its place. null flattens images. Under env=unity the default is simple.
vis_encode_type: null
# channels_first or channels_last, for an env that does not say. auto guesses from the shape.
image_layout: auto
# How lists of entities are read: Unity's buffer sensors, and Gymnasium's Sequence. With attention,
# their order does not matter. flat reads the whole table as one vector.
entity_encoder: attention
# The width of that attention, a multiple of its four heads.
attention_size: 64
# With obs_norm, whether the features of those entities are standardised too.
entity_norm: true
# hyper: a goal sensor generates the weights of the last hidden layer, which takes about the cube of
# that layer's width in weights. none: a goal is only an ordinary input.
goal_conditioning_type: hyper
# Whether the last hidden layer has an activation.
activate_encoder_output: true
# Whether the actor and the critic use the same hidden layers.
share_encoder: false
# The size of an LSTM's state, which is twice its width. 0 means no LSTM.
memory_size: 0
# parallel: the heads read the LSTM's output beside their own features. serial, as in ML-Agents: the
# actor's head reads the LSTM's output alone, and a critic with its own layers does not train it.
memory_wiring: parallel
# How many steps back the gradient reaches through the LSTM.
sequence_length: 16
# tanh, relu, elu or silu.
activation: tanh
# The activation in the critic's own layers. null uses `activation`.
critic_activation: null
# The number of extra hidden layers that only the actor has.
actor_head_layer_num: 0
# The width of those layers.
actor_head_hidden_size: 64
# The number of extra hidden layers that only the critic has.
critic_head_layer_num: 0
# The width of those layers.
critic_head_hidden_size: 64
# How weights are initialised: orthogonal, fan_in, torch (PyTorch's default) or di_engine_ppo. fan_in
# is orthogonal too, but does not shrink the signal in a layer that is wider than its input.
weight_init: orthogonal
# The standard deviation (std) of continuous actions: fixed, independent (learnt, and the same in
# every state) or conditioned (computed from the state).
sigma_type: independent
# The starting value of the log std. For scale, actions span [-1, 1].
initial_log_std: 0.0
# The log std is kept within these bounds.
log_std_bounds: [-5.0, 2.0]
# tanh keeps the mean action within [-1, 1]. squash, which SAC needs, does so to each sample. With
# null, the env gets the action clipped.
bound_type: null
# Sampled actions are kept within this many standard deviations of the mean.
randn_clip_value: 10.0
