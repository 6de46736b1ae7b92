# A dense reward for the race. Each weight is the reward for the event in its comment.
defaults: [custom, _self_]
weights:
  progress: 0.3     # getting a metre closer to the target; ground lost by respawning is negative
  route: 0.0        # gaining a metre along the shortest route; needs env.measure_route
  checkpoint: 1.5   # passing a checkpoint
  completion: 2.0   # finishing the race
  fall: -1.0        # falling into the water
  time: -0.2        # each second that passes
  health: 0.0       # gaining a full health bar; lost health is negative
  item_pickup: 0.0  # picking up an item
  item_use: 0.0     # using an item
