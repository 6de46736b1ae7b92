# The race_route reward, plus small rewards for items and health.
defaults: [race_route, _self_]
weights:
  health: 0.5
  item_pickup: 0.1
  item_use: 0.1
