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
  executable: null           # the path of a build, or `editor`; null uses the simulator
  collector_env_num: null    # null means 64 simulated races, or 2 builds
  evaluator_env_num: null    # null means 125 simulated races, or 1 build
  n_evaluator_episode: null  # null means 500 simulated racers (100 per track), or 20 in a build
  features:
    _target_: rl_pipeline.RaceFeatures
  players: 4                 # racers in each race, 1 to 4; they share the policy
  items: false               # adds item boxes, health, and two actions: next item and use item
  measure_place: false       # add the field rivals_beaten, which the reward term `place` reads
  game_parameters: {}        # sent to a real game, such as Proly's map, checkpoint and max_time
  # The keys below are for the simulator. A real game uses only ticks_per_decision, as its
  # decision period.
  tracks: [island, potholes, s_bend, twin_lakes, v_bay]  # bundled names, files or `generated`
  generated_tracks: 200  # how many random tracks `generated` draws from
  measure_route: false   # add the field route_distance, which the reward term `route` reads
  physics:               # in metres and seconds; a cell is one metre
    tick: 0.02             # the length of a physics step
    ticks_per_decision: 5  # the number of ticks for which an action is held
    acceleration: 10.0     # at full throttle on ground
    drag: 2.0              # the top speed is acceleration / drag
    mud_acceleration: 6.0  # these two replace acceleration and drag in mud
    mud_drag: 4.0
    racer_radius: 0.3      # racers are discs that push each other apart
    checkpoint_radius: 1.0 # a racer passes a checkpoint by coming this close
    start_jitter: 0.3      # the largest random offset of a start, along each axis
    respawn_seconds: 2.0   # how long a racer is out of the race after a fall
    time_limit: 60.0       # the race is cut off after this long
    finish_grace: 10.0     # it is also cut off this long after the first racer finishes
  item_rules:            # full health is 100
    odds: {heal: 1, speed: 3, bomb: 1, shuriken: 1, shield: 1}  # relative odds of each item
    box_seconds: 0.5       # how long a box takes to reappear after it is taken
    heal: 50.0             # the health that a heal item restores
    speed_factor: 2.0      # a speed item multiplies the acceleration by this
    speed_seconds: 4.0     # how long a speed item lasts
    shield_seconds: 5.0    # how long a shield blocks all damage
    bomb_damage: 40.0      # dealt to everyone within 2 m, a second after the bomb is dropped
    shuriken_damage: 25.0  # dealt to the first racer in its way
    mud_damage: 20.0       # dealt for each second in mud
    weakest: 0.6           # the fraction of its acceleration that a racer keeps near 0 health
