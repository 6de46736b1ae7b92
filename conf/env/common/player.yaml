# @package _global_
# How Unity is run, for env=unity and for the race in a real game.
env:
  args: []            # further command-line arguments for the build
  no_graphics: true   # faster, and needs no screen; camera sensors need false
  port: null          # the Editor's port; null: 5004. Builds find free ones by themselves
  start_timeout: 120  # seconds for a build to connect and ask for its first decision...
  step_timeout: 60    # ...and for each one after; the Editor is never timed out
  max_restarts: 10    # how often builds that crash or hang are started again...
  restart_window: 3600  # ...within this many seconds
  num_areas: 1        # for a TrainingAreaReplicator in the scene
  parameters: {}      # environment parameters, as name: number
  engine:
    time_scale: 20          # game seconds in a real second
    width: 84               # of the window, in pixels
    height: 84
    quality_level: 5        # an index into the project's quality settings
    target_frame_rate: -1   # -1: as fast as it can
    capture_frame_rate: 60  # frames in a second of game time; 0: follow the clock
