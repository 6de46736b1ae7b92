# A racer's place, which needs env.measure_place. The route shows a beginner the way to the finish.
defaults: [race_items, _self_]
weights:
  place: 10.0
