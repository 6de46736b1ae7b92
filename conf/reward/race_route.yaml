# The race's dense reward by the shortest route, so that a needed detour pays.
defaults: [race, _self_]
weights:
  progress: 0.0
  route: 0.3
  fall: -3.0
