# @package _global_
# How Unity is run, for env=unity and for the race in a real game.
env:
  # Extra command-line arguments for the build.
  args: []
  # Running without graphics is faster and needs no screen. Camera sensors need false.
  no_graphics: true
  # Give graphics to the first training build only, whatever no_graphics says, so that you can
  # watch it.
  no_graphics_monitor: false
  # The Editor's port, as set under Edit > Project Settings > ML-Agents. null means 5004.
  port: null
  # The first build's port; the others count up from it. null, or a busy port, means any free one.
  base_port: null
  # The seconds to wait for Play after the Editor stops. 0 ends the run on Stop and on a recompile,
  # and null waits for ever. docs/editor.md has more.
  reconnect_timeout: 0
  # The seconds that a build has to connect and ask for its first decision.
  start_timeout: 120
  # The seconds that a build has to ask for each later decision. The Editor is never timed out.
  step_timeout: 60
  # How many times builds that crash or hang may be restarted within restart_window.
  max_restarts: 10
  # The period over which restarts are counted, in seconds.
  restart_window: 3600
  # How many times builds may be restarted in all. null sets no limit.
  max_lifetime_restarts: null
  # The number of training areas, if the scene has a TrainingAreaReplicator.
  num_areas: 1
  # Environment parameters, as `name: number`. docs/curricula.md adds samplers and lessons.
  parameters: {}
  engine:
    time_scale: 20          # game seconds per real second
    width: 84               # the size of the window, in pixels
    height: 84
    quality_level: 5        # an index into the project's quality settings
    target_frame_rate: -1   # -1 runs as fast as possible
    capture_frame_rate: 60  # frames per second of game time; 0 follows the real clock
