# @package _global_
# A checkpoint race: on the built-in simulator, or in an MLGame3D game such as Proly.
defaults:
  - custom
  - common/player
  - _self_
  - override /model: race
  - override /reward: race
  - override /task: race
env:
  _target_: rl_pipeline.RaceEnv
  executable: null           # null: the simulator; otherwise a build, or `editor`
  collector_env_num: null    # null: 64 simulated races, or 2 builds
  evaluator_env_num: null    # null: 125 simulated races, or 1 build
  n_evaluator_episode: null  # null: 500 racers in the simulator (100 a track), or 20 in a build
  features:
    _target_: rl_pipeline.RaceFeatures
  players: 4                 # racers a race, 1 to 4; they share the policy
  items: false               # boxes, health, and two more actions: next item, and use item
  game_parameters: {}        # for a real game, such as Proly's map, checkpoint and max_time
  # The rest is for the simulator, except that ticks_per_decision is also a game's decision period.
  tracks: [island, potholes, s_bend, twin_lakes, v_bay]  # bundled names, files or `generated`
  generated_tracks: 200  # how many random tracks `generated` draws from
  measure_route: false   # add the field route_distance, which the reward term `route` reads
  physics:               # in metres and seconds; a cell is one metre
    tick: 0.02             # the length of a physics step
    ticks_per_decision: 5  # how long an action is held
    acceleration: 10.0     # at full throttle on ground
    drag: 2.0              # so the top speed is acceleration / drag
    mud_acceleration: 6.0  # the same two in mud
    mud_drag: 4.0
    racer_radius: 0.3      # racers are discs that push each other apart
    checkpoint_radius: 1.0 # how near counts as passing
    start_jitter: 0.3      # the largest random offset of a start, along each axis
    respawn_seconds: 2.0   # out of the race after a fall
    time_limit: 60.0       # the race is cut off here...
    finish_grace: 10.0     # ...or this long after the first racer finishes
  item_rules:            # full health is 100
    odds: {heal: 1, speed: 3, bomb: 1, shuriken: 1, shield: 1}  # of what a box holds
    box_seconds: 0.5       # until a box that was taken is back
    heal: 50.0             # health gained
    speed_factor: 2.0      # times the acceleration...
    speed_seconds: 4.0     # ...for this long
    shield_seconds: 5.0    # with no damage
    bomb_damage: 40.0      # to all within 2 m, a second after it is dropped
    shuriken_damage: 25.0  # to the first racer in its way
    mud_damage: 20.0       # a second
    weakest: 0.6           # the share of its acceleration that a racer has left near 0 health
