# @package _global_
max_env_step: 1_200_000
model:
  # One convolution, which sees every line of four.
  encoder_hidden_size_list: [128, 64]
  kernel_size: [4]
  stride: [1]
  image_layout: channels_last
  share_encoder: true
  activation: relu
  obs_norm: false
algo:
  collect:
    n_sample: 4096
    # A missed win or block is punished within a move or two, and later moves only add noise.
    discount_factor: 0.8
    gae_lambda: 0.6
  learn:
    epoch_per_collect: 4
    batch_size: 256
    clip_ratio: 0.3
    learning_rate: {start: 4e-3, end: 0}
    # With less, self-play settles on a few openings and never sees the other threats.
    entropy_weight: {start: 0.3, end: 0.15}
