# The env's reward, plus curiosity (Pathak et al., 2017): a reward for steps whose outcome surprises
# a learnt model. To add it to another reward, write reward.curiosity=true.
defaults: [env, _self_]
curiosity:
  # The signal's weight. 0 leaves it out.
  strength: 0.5
  # true: strength is the signal's share beside the env's reward, whatever the units of either.
  # false, as in ML-Agents: strength multiplies the model's raw output.
  balanced: true
  # Whether the signal stops when an episode does. It is never negative, so that would pay the agent
  # to stay alive, and to put off finishing.
  episodic: false
  # The discount of the signal's own value head.
  discount_factor: 0.99
  # The keys below are for the signal's own network.
  learning_rate: 1e-3
  # Its passes over each rollout, and the steps in a minibatch. null follows the algorithm.
  epoch_per_collect: 4
  batch_size: 256
  encoder_hidden_size_list: [64, 64]
  # It scales each number that it observes by the `span` of its values so far, by their `std`, or not
  # at all (`none`), whatever the policy does. With std, it is drawn to rare values for good.
  obs_scaling: span
  # Its encoder for images, as in model.vis_encode_type. One that is too small is flattened.
  vis_encode_type: simple
  # Whether the features also learn to be easy to predict, as in ML-Agents. They then shrink.
  forward_trains_features: false
  # Divide each error by the usual one for that discrete choice. Some choices always surprise, such
  # as turning to see what is behind, and otherwise the agent learns to spin on the spot.
  per_action: true
  # The most that a step is paid, as a multiple of the rollout's median. null sets no limit. A jump
  # such as a respawn is hard to predict, and could otherwise pay the agent to die.
  cap: 3.0
