# The race's dense reward, measured along the shortest route so that a necessary detour is rewarded.
defaults: [race, _self_]
weights:
  progress: 0.0
  route: 0.3
  fall: -3.0
