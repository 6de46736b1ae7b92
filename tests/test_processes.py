"""One run over several processes: real torchrun and Gloo, between hosts that are namespaces."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from builds import QUICK, Build, wait_for
from helpers import (
    BRIEF,
    NO_PICTURES,
    compose,
    probe,
    program,
    read_metrics,
    read_summary,
    write,
)
from hosts import Hosts, needs_hosts

from rl_pipeline import UserError, train
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.distributed.group import GRACE_SECONDS
from rl_pipeline.runs.distributed.launch import Launch, find_launch
from rl_pipeline.runs.distributed.roles import MessageWatch, _as_a_follower
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.training.callbacks import Update
from rl_pipeline.training.collector import Collected

RUN = RunFolder(Path("run"))
TIMEOUT = 20  # seconds, which must cover the start of a build on a busy machine
IMPATIENT = [f"distributed.timeout={TIMEOUT}"]
SLACK = 25
ENDLESS = [
    *QUICK,
    "max_env_step=1e8",
    "checkpoint.every_env_steps=1",
    "log.every_env_steps=1",
    "log.report=false",
]


def on_hosts(test):
    return pytest.mark.usefixtures("compiled")(pytest.mark.slow(needs_hosts(test)))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Or every process would compile the kernels at once, which can outlast the timeout."""
    train(probe("Signal"), BRIEF, run_dir=tmp_path_factory.mktemp("compiled"))


def output():
    return "\n".join(path.read_text() for path in sorted(Path().glob("host*.log")))


def statuses(launchers, seconds=180):
    deadline = time.monotonic() + seconds
    return [each.wait(max(deadline - time.monotonic(), 0)) for each in launchers]


def worker_of(launcher):
    [worker] = launcher.children()
    return worker


def wait_for_training(launchers, folder=RUN):
    wait_for(lambda: len(folder.read_metrics()) > 2 or any(e.poll() is not None for e in launchers))
    assert folder.latest.exists(), output()


def check_that_it_resumes(cli):
    """On one process, with every row of the metrics once."""
    steps = load_checkpoint(RUN.latest).env_steps
    status, out, err = cli("resume", "run", "--trust", f"max_env_step={steps + 1000}")
    assert (status, "Resuming from step" in out) == (0, True), err
    summary = read_summary("run")
    assert (summary["status"], summary["processes"]) == ("finished", 1)
    logged = [row["env_steps"] for row in read_metrics("run")]
    assert logged == sorted(set(logged))
    assert logged[-1] == summary["env_steps"] >= steps + 1000


@on_hosts
def test_builds_on_two_hosts_train_one_policy_through_the_same_lessons(cli):
    build = Build("school")
    course = "{lessons:[{value:1,until:{score:0.5,episodes:200}},{value:{uniform:[2,3]}}]}"
    words = [*QUICK, build.word, "max_env_step=512", "log.every_env_steps=1", "hydra.run.dir=run"]
    words.append(f"env.parameters={{size:{course}}}")
    with Hosts(2) as hosts:
        assert statuses(hosts.torchrun(*words)) == [0, 0], output()
        assert not hosts.inhabitants()
    summary = read_summary("run")
    assert (summary["status"], summary["processes"], summary["env_steps"]) == ("finished", 2, 512)
    assert "came to differ" not in output()
    assert "steps" not in Path("host1.log").read_text()

    # Each process has half of a rollout's episodes, which alone would take twice as long to pass.
    rows = read_metrics("run")
    assert [row["episode/count"] for row in rows] == [128] * 4
    assert [row["lesson/size"] for row in rows] == [0, 0, 1, 1]
    assert all(row["time/peers"] > 0 for row in rows)
    sent = [note["sent"] for note in build.notes("parameter")]
    assert sum(each[-2:] == [2, 3] for each in sent) == 3  # the last build scores the policy
    assert len({note["seed"] for note in build.notes("seed")}) == 3
    check_that_it_resumes(cli)


@on_hosts
def test_a_run_of_one_process_is_resumed_by_three_and_stops_at_its_goal():
    words = [*probe("Signal"), *BRIEF, "algo=a2c", "algo.learn.learning_rate=0.01"]
    first = train(words, "env.n_evaluator_episode=20", run_dir="run").summary
    assert (first["processes"], first["eval"]["score_mean"] < 2) == (1, True)
    more = ["max_env_step=1e6", "eval.every_env_steps=600", "env.stop_value=0.99"]
    with Hosts(1) as hosts:
        assert statuses(hosts.torchrun("resume", "run", "--trust", *more, each=3)) == [0], output()
    summary = read_summary("run")
    assert (summary["processes"], summary["eval"]["score_mean"]) == (3, 1)
    assert 64 < summary["env_steps"] < 20_000
    assert (summary["env_steps"] - 64) % 66 == 0  # a third of 64 steps, in whole steps of two envs


@on_hosts
@pytest.mark.long
def test_a_saved_race_goes_on_with_fresh_episodes_and_then_alone_again(cli):
    train(BRIEF, "env.physics.time_limit=2", "log.every_env_steps=1", run_dir="run")
    with Hosts(1) as hosts:
        assert statuses(hosts.torchrun("resume", "run", "max_env_step=300", each=2)) == [0], (
            output()
        )
    assert "with fresh episodes" in output()
    assert load_checkpoint(RUN.latest).env is None
    check_that_it_resumes(cli)


@on_hosts
@pytest.mark.long
def test_learn_takes_a_trainer_file_and_leaves_its_model():
    settings = (
        "{hyperparameters: {buffer_size: 128, batch_size: 64}, max_steps: 256, summary_freq: 64}"
    )
    write("ball.yaml", f"behaviors: {{Ball: {settings}}}")
    words = ["learn", "ball.yaml", "--env", Build("signal").path, *NO_PICTURES]
    with Hosts(2) as hosts:
        assert statuses(hosts.torchrun(*words)) == [0, 0], output()
    assert read_summary("results/ppo")["processes"] == 2
    assert Path("results/ppo/Ball.onnx").exists()
    assert [output().count(f"Ball. Step: {step}.") for step in (64, 128, 192, 256)] == [1] * 4


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


FAULTS = {
    "kill": lambda hosts, launchers, host: worker_of(launchers[host]).kill(),
    "cut": lambda hosts, launchers, host: hosts.cut(host),
    "ctrl_c": lambda hosts, launchers, host: launchers[host].send_signal(signal.SIGINT),
    "kill_torchrun": lambda hosts, launchers, host: launchers[host].kill(),
}


@on_hosts
@pytest.mark.parametrize(
    ("fault", "host", "count", "status", "said"),
    [
        ("kill", 1, 2, "failed", "Process 0 lost touch with process 1 on host1."),
        long("kill", 2, 4, "failed", "Process 0 lost touch with process 2 on host2."),
        long("kill", 0, 2, None, "Process 1 lost touch with"),
        ("cut", 1, 2, "failed", "Process 0 lost touch with process 1 on host1."),
        long("cut", 0, 3, "failed", "Process 0 lost touch with process 1 on host1 and process 2"),
        long("ctrl_c", 0, 2, "interrupted", "To carry on"),
        ("ctrl_c", 1, 2, "interrupted", "To carry on"),
        long("kill_torchrun", 1, 2, "interrupted", "To carry on"),
        long("kill_torchrun", 0, 2, "interrupted", "To carry on"),
    ],
)
def test_a_fault_leaves_no_hang_no_orphan_and_a_run_that_resumes(
    cli, fault, host, count, status, said
):
    build = Build("signal")
    with Hosts(count) as hosts:
        launchers = hosts.torchrun(
            *ENDLESS, *IMPATIENT * (fault == "cut"), build.word, "hydra.run.dir=run"
        )
        wait_for_training(launchers)
        FAULTS[fault](hosts, launchers, host)
        wait_for(lambda: not hosts.inhabitants(), SLACK + (TIMEOUT + SLACK) * (fault == "cut"))
        assert 0 not in statuses(launchers)
    assert said in output()
    assert RUN.read_summary().get("status") == status
    check_that_it_resumes(cli)


def faulty_on_host_1(fault):
    write(
        "mishap.py",
        "import socket, probes\n"
        "def make():\n"
        f"    return probes.Faulty({fault!r}, 200 if socket.gethostname() == 'host1' else 10**9)\n",
    )
    return [
        "env=gym",
        "env.env_id=mishap:make",
        *BRIEF,
        *ENDLESS[len(QUICK) :],
        "hydra.run.dir=run",
    ]


@on_hosts
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        long("raise", "process 1 on host1 failed with ZeroDivisionError: the game broke"),
        ("observation", "FloatingPointError: The run ends, since process 1 on host1 failed with"),
        long("hang", "Process 0 lost touch with process 1 on host1."),
    ],
)
def test_an_env_that_fails_in_one_process_ends_them_all_and_the_summary_says_why(fault, error):
    with Hosts(2) as hosts:
        launchers = hosts.torchrun(*faulty_on_host_1(fault), *IMPATIENT * (fault == "hang"))
        wait_for_training(launchers)
        assert 0 not in statuses(launchers, TIMEOUT + GRACE_SECONDS + SLACK)
        assert not hosts.inhabitants()
    summary = read_summary("run")
    assert error in summary["error"]
    assert summary["diverged"] == (fault == "observation")
    assert load_checkpoint(RUN.latest).env_steps >= 64 * 10
    if fault == "hang":  # and it says where
        assert "in play" in Path("host1.log").read_text()


@on_hosts
@pytest.mark.parametrize(
    ("count", "each", "options"),
    [
        (2, 1, []),
        long(1, 2, []),
        long(1, 1, []),
        long(2, 1, ["--rdzv-backend=c10d", "--rdzv-endpoint=host0:29400", "--rdzv-id=job"]),
    ],
)
def test_torchruns_own_restart_resumes_the_run_in_its_folder(count, each, options):
    words = [*probe("Signal"), *BRIEF, *ENDLESS[len(QUICK) :], "algo.learn.centre_values=true"]
    with Hosts(count) as hosts:
        launchers = hosts.torchrun(*words, each=each, options=[*options, "--max-restarts=1"])
        wait_for(lambda: any(Path().glob("outputs/*/metrics.jsonl")))
        folder = RunFolder(next(Path("outputs").iterdir()))
        wait_for_training(launchers, folder)
        launchers[-1].children()[-1].kill()
        wait_for(lambda: "Resuming from step" in output())
        rows = len(folder.read_metrics())
        wait_for(lambda: len(folder.read_metrics()) > rows + 5)
        for launcher in launchers:
            launcher.send_signal(signal.SIGINT)
        statuses(launchers)
    assert list(Path("outputs").iterdir()) == [folder.path]
    assert (folder.read_summary()["status"], folder.read_summary()["processes"]) == (
        "interrupted",
        count * each,
    )
    logged = [row["env_steps"] for row in folder.read_metrics()]
    assert logged == list(range(64, logged[-1] + 1, 64))


@on_hosts
@pytest.mark.long
@pytest.mark.parametrize("host", [0, 1])
def test_ctrl_c_on_one_host_is_no_reason_to_restart_on_the_other(host):
    words = [*probe("Signal"), *BRIEF, *ENDLESS[len(QUICK) :], "hydra.run.dir=run"]
    with Hosts(2) as hosts:
        launchers = hosts.torchrun(*words, options=["--max-restarts=3"])
        wait_for_training(launchers)
        launchers[host].send_signal(signal.SIGINT)
        statuses(launchers, SLACK)
        assert not hosts.inhabitants()
    assert read_summary("run")["status"] == "interrupted"


OWN_CODE = """
import os, pathlib, time, torch, probes, wandb

RANK = os.environ["RANK"]

def slow_to_start():
    pathlib.Path("starting").touch()
    time.sleep(3)
    return probes.Signal()

def logging_at_once():
    wandb.log({"made": 1})
    return probes.Signal()

class SlowToEvaluate(probes.Signal):
    made = 0

    def __init__(self):
        SlowToEvaluate.made += 1
        self.seconds = 4 * (SlowToEvaluate.made == 2)  # the first is for training

    def play(self, action):
        time.sleep(self.seconds)
        return super().play(action)

class Projection(torch.nn.Module):
    output_size = 4

    def __init__(self, shapes):
        super().__init__()
        self.register_buffer("matrix", torch.randn(*shapes["observation"], 4), persistent=False)

    def forward(self, parts):
        if torch.is_grad_enabled():
            pathlib.Path(f"matrix{RANK}").write_text(str(self.matrix))
        return parts["observation"] @ self.matrix
"""


def with_own_env(name, *more):
    write("own.py", OWN_CODE)
    return ["env=gym", f"env.env_id=own:{name}", *BRIEF, "hydra.run.dir=run", *more]


@on_hosts
@pytest.mark.long
def test_a_process_that_leaves_while_the_first_sets_up_is_not_waited_for():
    with Hosts(2) as hosts:
        launchers = hosts.torchrun(*with_own_env("slow_to_start"))
        wait_for(Path("starting").exists)
        launchers[1].send_signal(signal.SIGINT)
        statuses(launchers, 60)
    assert read_summary("run")["status"] == "interrupted"


@on_hosts
@pytest.mark.long
def test_your_own_env_may_log_to_wandb_and_your_encoder_may_have_random_buffers():
    with Hosts(2) as hosts:
        launchers = hosts.torchrun(*with_own_env("logging_at_once", "model.encoder=own.Projection"))
        assert statuses(launchers) == [0, 0], output()
    assert Path("matrix0").read_text() == Path("matrix1").read_text()


@on_hosts
@pytest.mark.long
def test_a_last_evaluation_may_take_longer_than_the_timeout():
    copies = ["env.collector_env_num=1", "env.evaluator_env_num=1", "env.n_evaluator_episode=7"]
    words = with_own_env("SlowToEvaluate", *copies, "distributed.timeout=8")
    with Hosts(2) as hosts:
        assert statuses(hosts.torchrun(*words)) == [0, 0], output()
    assert read_summary("run")["wall_seconds"] > 8 + GRACE_SECONDS


def test_each_follower_has_randomness_of_its_own_and_needs_no_opponents():
    start = load_checkpoint(train(probe("Signal"), BRIEF).path / "checkpoints/latest.pt")
    start.config["eval"]["opponents"] = ["only/on/the/first/machine"]
    starts = [start, _as_a_follower(start, 1), _as_a_follower(start, 2)]
    assert len({each.config["seed"] for each in starts}) == 3
    states = [
        part["generator"] for each in starts for part in (each.policy.source, each.policy.algorithm)
    ]
    assert len({state.numpy().tobytes() for state in states}) == 6
    assert starts[1].config["eval"]["opponents"] == []


@pytest.mark.slow
def test_one_process_needs_no_torch_distributed():
    code = "import sys, rl_pipeline.runs.resuming; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "rl_pipeline.runs.run" in modules
    assert not [name for name in modules if name.startswith("rl_pipeline.runs.distributed")]


def start_by_hand(hosts, commands, **variables):
    """With no torchrun. In each variable's value, {} stands for the rank."""
    return [
        hosts.start(
            rank,
            program(*words),
            f"host{rank}.log",
            **{name: value.format(rank) for name, value in variables.items()},
        )
        for rank, words in enumerate(commands)
    ]


BY_HAND = {"RANK": "{}", "WORLD_SIZE": "2", "MASTER_ADDR": "host0", "MASTER_PORT": "29500"}
AS_SRUN = {
    "SLURM_PROCID": "{}",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_LOCALID": "0",
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "MASTER_ADDR": "host0",
}


@on_hosts
@pytest.mark.parametrize(
    ("commands", "expected", "said"),
    [
        long([["seed=1"], ["seed=2"]], [2, 2], "must be given the same command"),
        ([["sede=1"]] * 2, [2, 1], "Did you mean seed?"),
        long([["-m", "seed=1,2"]] * 2, [2, 1], "A sweep cannot be spread"),
        long([["--cfg", "job"]] * 2, [0, 0], "max_env_step:"),
    ],
)
def test_a_command_that_starts_no_run_keeps_no_process_waiting(commands, expected, said):
    with Hosts(2) as hosts:
        assert statuses(start_by_hand(hosts, commands, **BY_HAND), 60) == expected, output()
    assert said in output()
    assert "Traceback" not in output()
    assert not Path("outputs").exists()


@on_hosts
@pytest.mark.long
@pytest.mark.parametrize(("seeds", "processes"), [((1, 1), [2]), ((1, 2), [1, 1])])
def test_sruns_tasks_share_a_run_only_if_they_have_the_same_command(seeds, processes):
    commands = [[*probe("Signal"), *BRIEF, f"seed={seed}"] for seed in seeds]
    with Hosts(2) as hosts:
        assert statuses(start_by_hand(hosts, commands, **AS_SRUN)) == [0, 0], output()
    assert [read_summary(run)["processes"] for run in Path("outputs").iterdir()] == processes


@pytest.mark.skipif("SLURM_TESTS" not in os.environ, reason="set SLURM_TESTS=1 where srun works")
def test_a_real_srun():
    words = [*probe("Signal"), *BRIEF, "hydra.run.dir=run"]
    subprocess.run(["srun", "--ntasks=2", *program(*words)], check=True, timeout=300)
    assert read_summary("run")["processes"] == 2


def test_a_run_that_mostly_waits_for_messages_is_told_so(caplog):
    peers = SimpleNamespace(seconds=0.0)
    watch = MessageWatch(peers)
    collected = Collected(None, env_seconds=1.0)
    for seconds in (9, 9, 0.5, 2, 2, 2):
        assert not caplog.text
        peers.seconds += 100  # waiting for the others' envs, which is no fault of the updates
        watch.on_rollout_end(collected)
        peers.seconds += seconds
        watch.on_update(Update(range(1), collected, {}, update_seconds=seconds + 0.1))
    assert "raise algo.learn.batch_size" in caplog.text


def test_a_launch_is_read_from_torchruns_variables_or_else_from_sruns(monkeypatch):
    monkeypatch.setenv("RL_PIPELINE_CORES", "8")
    srun = {name: value.format(1) for name, value in AS_SRUN.items()} | {"SLURM_CPUS_PER_TASK": "3"}
    torchrun = BY_HAND | {
        "RANK": "5",
        "WORLD_SIZE": "8",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "4",
    }
    assert find_launch(srun) == Launch(1, 2, 0, 3, "host0", 20_112, is_srun=True)
    assert find_launch(srun | torchrun) == Launch(5, 8, 1, 2, "host0", 29_500)
    for alone in ({"WORLD_SIZE": "1"}, {"SLURM_STEP_NUM_TASKS": "1"}, {"SLURM_PTY_PORT": "1"}):
        assert find_launch(srun | alone) is None
    assert find_launch({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}) is None  # a batch script itself
    by_hand = find_launch(torchrun)
    by_torchrun = find_launch(torchrun | {"TORCHELASTIC_RUN_ID": "none"})
    monkeypatch.setattr(os, "getppid", lambda: -1)
    assert (by_hand.is_orphaned, by_torchrun.is_orphaned) == (False, True)  # as under nohup
    with pytest.raises(UserError, match="MASTER_PORT should be a whole number"):
        find_launch(torchrun | {"MASTER_PORT": ""})


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["env=cartpole", "algo=sac"], "The algorithm SAC"),
        (["env=simple_spread", "algo=poca"], "The algorithm POCA"),
        (["env=offline", "algo=bc", "algo.demos=."], "The algorithm BC"),
        (["env=connect_four"], "self_play"),
        (["env=cartpole", "reward.rnd=true"], "reward.rnd"),
        (["env=cartpole", "cloning.demos=."], "cloning"),
        (["env=cartpole", "threaded=true"], "threaded"),
        (["env=unity", "env.executable=editor"], "Training in the Editor"),
        (
            ["env=pettingzoo", "env.env_id=mpe2.simple_adversary_v3:parallel_env"],
            "A game with several policies",
        ),
    ],
)
def test_what_cannot_be_spread_is_refused_by_name(words, named):
    envs = EnvFactory(compose(*words), threads=1)
    refusal = pytest.raises(UserError, match=f"^{named} cannot be spread over several processes")
    with refusal, open_training(envs, None, SimpleNamespace(size=2, rank=0)):
        pass
