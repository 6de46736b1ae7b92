# A dense reward for the race.
defaults: [custom, _self_]
weights:
  progress: 0.3     # a metre gained on the target; ground lost by respawning counts against it
  route: 0.0        # a metre less of the shortest way round the course; needs env.measure_route
  checkpoint: 1.5   # a checkpoint passed
  completion: 2.0   # finishing
  fall: -1.0        # a fall
  time: -0.2        # a second
  health: 0.0       # a full health bar gained; a loss counts against it
  item_pickup: 0.0  # an item picked up
  item_use: 0.0     # an item used
