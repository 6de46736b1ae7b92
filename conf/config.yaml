# Later entries win, and keys named on the command line win over all of them.
defaults:
  - _self_
  - model: mlp
  - algo: ppo
  - reward: env
  - task: none
  - optional tuned: ${task}/${algo}  # settings known to work for this task and algorithm
  - env: unity_race                  # chooses the model, the reward and the task
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - override hydra/sweeper: rl_pipeline

exp_name: null           # names the folder and the W&B run; null: the experiment, or ENV_ALGO
seed: 0                  # every random number derives from it
max_env_step: 1_000_000  # a step is one agent's decision; the last update may pass it
device: auto             # auto (the CPU for the fused backend without images, else CUDA if there is one), cpu, cuda, cuda:N or mps
threads: null            # CPU threads for the networks; null: as many as help
learner: auto            # auto: the fused CPU path wherever it applies; autograd: never
threaded: false          # collect the next rollout during each update, with the policy from before it
background: false        # evaluate, save and export while the game plays on; true under env=unity
init_from: null          # start from the weights of this run folder, checkpoint or wandb:ARTIFACT
init_progress: false     # with init_from: also go on from that run's step and lessons
self_play: null          # true, or any key of self_play.yaml: play the other teams with past selves
cloning: null            # cloning.demos=PATH, and any key of cloning.yaml: also imitate recordings
callbacks: []            # functions or classes of your own, as module.name, to call after each update
policies: {}             # for each of several policies, its behavior and the keys that it changes

eval:
  every_env_steps: null      # null: ten times a run; 0: only at the end
  deterministic: true        # play the likeliest action rather than sample one
  max_episode_steps: 10_000  # an episode still going after this many decisions is capped
  opponents: []              # score by results against these: `random` or saved runs; [] in a competitive game: random
  past_selves: 3             # in a competitive game, how many earlier policies also help to choose the best

checkpoint:
  every_env_steps: null  # how often latest.pt is written; null: ten times a run; 0: only at the end
  every_seconds: 300     # it is also written when this long has passed; 0: never
  keep: 3                # how many numbered copies of it are kept, besides it and best.pt; null: all

distributed:
  timeout: 600  # under torchrun or srun, the seconds that a process waits for another before the run ends

check:
  findings: true  # say why the agent is not learning, as soon as the evidence shows it
  ignore: []      # kinds of finding not to report, such as slow_game
  seconds: 30     # how long the verb `check` plays and trains, unless max_env_step comes first

log:
  every_env_steps: null  # updates in between are averaged; null: 200 rows a run; 0: only at the end
  curves: true           # draw curves.png, which takes a second or two
  film: true             # film the best policy, where the env can draw
  report: true           # write report.html, with the findings, the curves and the film
  tensorboard: false     # also write the metrics for TensorBoard
  mlagents: false        # also print and write what mlagents-learn would, such as NAME.onnx

wandb:
  mode: auto    # auto (WANDB_MODE, else online if logged in), online, offline or disabled
  project: null # null: WANDB_PROJECT, else rl_pipeline
  entity: null  # null: your default team
  group: null   # null: the sweep's folder name in a multirun
  tags: []      # labels to filter runs by
  artifact: false  # also upload the best checkpoint, for evaluate, export and init_from

hydra:
  # The random token keeps apart runs that start in the same second.
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${rl_pipeline.name:}_${rl_pipeline.token:}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}_${rl_pipeline.token:}
    subdir: ${hydra.job.num}
  # The run folder is ours alone: no .hydra/ and no log file.
  output_subdir: null
  job:
    chdir: false
