"""`learn` against a stand-in game: its folder, and starting, replacing and carrying on runs."""

import math
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from builds import Build, wait_for
from editors import free_port, meanwhile
from helpers import program, read_metrics, read_summary, write
from recordings import signal_records, write_demo
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_mlagents_checkpoint import save, spec_of
from unity_player import Editor

from rl_pipeline import ActionSpec, PartSpec
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.mirrors.mlagents.summaries import their_entropy
from rl_pipeline.runs.replacing import Replacement, files_of_run
from rl_pipeline.runs.saved import open_policy
from rl_pipeline.sweeps.finding import find_results

pytestmark = pytest.mark.slow

RUN = Path("results/ppo")
SIGNAL = spec_of([PartSpec((2,))], ActionSpec(1, (3,)))
SMALL = ["log.curves=false", "env.n_evaluator_episode=8"]


def trainer_yaml(top="", **changes):
    ball = {
        "hyperparameters": {"buffer_size": 128, "batch_size": 64},
        "network_settings": {"hidden_units": 16},
        "max_steps": 256,
        "summary_freq": 64,
    }
    for key, value in changes.items():
        ball[key] = ball.get(key, {}) | value if isinstance(value, dict) else value
    return write("ball.yaml", yaml.safe_dump({"behaviors": {"Ball": ball}}) + top)


@pytest.fixture
def learn(cli):
    """Runs `learn` on a build of the signal scene, unless --env names another."""
    build = Build("signal")

    def run(*words, status=0):
        result, out, err = cli("learn", "--env", build.path, *SMALL, *words)
        assert result == status, err
        return out + err

    run.build = build
    return run


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: {event.step: event.value for event in events.Scalars(tag)}
        for tag in events.Tags()["scalars"]
    }


def summary_steps(output):
    return [int(step) for step in re.findall(r"\[INFO\] Ball\. Step: (\d+)\.", output)]


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def config_of(run=RUN):
    return RunFolder(Path(run)).read_config()


def weights_of(checkpoint):
    return {k: v.tolist() for k, v in load_checkpoint(Path(checkpoint)).policy.weights.items()}


def test_it_leaves_what_mlagents_learn_does(learn, cli):
    trainer = trainer_yaml(max_steps=640, checkpoint_interval=200, keep_checkpoints=2)
    output = learn(trainer, "--seed=3")
    assert summary_steps(output) == list(range(64, 641, 64))  # two to each update
    line = r"Time Elapsed: [\d.]+ s\. Mean Reward: 0\.\d{3}\. Std of Reward: 0\.\d{3}\. Training\."
    assert len(re.findall(line, output)) == 10
    assert re.search(r"Ball\.onnx \(the latest policy, from step 640\)", output)
    assert re.search(r"policy\.onnx \(the best policy evaluated, from step \d+\)", output)

    numbered = sorted(path.name for path in RUN.glob("Ball/Ball-*"))
    assert numbered == ["Ball-512.onnx", "Ball-512.pt", "Ball-640.onnx", "Ball-640.pt"]
    assert (RUN / "Ball.onnx").read_bytes() == (RUN / "Ball/Ball-640.onnx").read_bytes()
    observation = np.float32([[51, 0]])
    session = onnxruntime.InferenceSession(RUN / "Ball.onnx")
    feeds = {"obs_0": observation, "action_masks": np.ones((1, 3), np.float32)}
    [actions] = session.run(["deterministic_continuous_actions"], feeds)
    latest = open_policy(RUN / "checkpoints/latest.pt", trust=False).policy
    expected = latest.act({"obs_0": observation}, None, None).for_env().continuous
    assert actions == pytest.approx(expected, abs=1e-5)

    written = yaml.safe_load((RUN / "configuration.yaml").read_text("utf-8"))
    assert (written["behaviors"]["Ball"]["max_steps"], written["env_settings"]["seed"]) == (640, 3)
    assert cli("evaluate", RUN, "--trust")[0] == 0
    assert cli("resume", RUN, "--trust", "max_env_step=768")[0] == 0
    assert (RUN / "Ball/Ball-768.onnx").is_file()
    assert cli("compare", "results")[0] == 0


def test_tensorboard_has_their_tags_in_their_units(learn):
    lessons = "{value: 1, completion_criteria: {behavior: Ball, measure: progress, threshold: 0.3}}"
    parameters = f"environment_parameters: {{size: {{curriculum: [{lessons}, {{value: 2}}]}}}}"
    signals = {"extrinsic": {"strength": 2}}
    output = learn(trainer_yaml(parameters, max_steps=384, reward_signals=signals))
    tags = scalars(RUN / "Ball")
    rewards = tags["Environment/Cumulative Reward"]
    printed = map(float, re.findall(r"Mean Reward: ([\d.]+)\.", output))
    assert list(rewards.values()) == pytest.approx(list(printed), abs=1e-3)
    first_row = read_metrics(RUN)[0]
    assert (rewards[64] + rewards[128]) / 2 == pytest.approx(first_row["episode/score_mean"])
    assert tags["Policy/Extrinsic Reward"][64] == pytest.approx(2 * rewards[64])
    assert set(tags["Environment/Episode Length"].values()) == {0}
    assert list(tags["Environment/Lesson Number/size"].values()) == [0, 0, 1, 1, 1, 1]
    assert (tags["Ticks"][128], tags["Half"][128]) == (8, 0.5)

    # Each update is in the summary after it. Schedules fall over 384 steps.
    assert tags["Policy/Learning Rate"] == pytest.approx({192: 3e-4, 320: 2e-4})
    assert tags["Policy/Beta"] == pytest.approx({192: 5e-3, 320: 5e-3 - (5e-3 - 1e-5) / 3})
    assert tags["Policy/Epsilon"] == pytest.approx({192: 0.2, 320: 0.2 - 0.1 / 3})
    assert tags["Losses/Value Loss"][192] == pytest.approx(first_row["loss/value"])
    assert tags["Losses/Policy Loss"][192] == pytest.approx(abs(first_row["loss/policy"]))
    events = EventAccumulator(str(RUN / "Ball")).Reload().Tags()
    assert events["histograms"] == ["Environment/Cumulative Reward_hist"]
    assert events["tensors"] == ["Hyperparameters/text_summary"]


def test_entropy_is_averaged_over_continuous_actions_before_they_are_scaled():
    ours = 4 * (1.4189385 + math.log(1 / 3)) + math.log(5)
    assert their_entropy(ours, math.log(1 / 3), 4) == pytest.approx(1.4189385 + math.log(5))
    assert their_entropy(0.7, 0.0, 0) == 0.7


def test_a_summary_with_no_episode_says_so(learn):
    endless = Build("nan", "endless")  # whose NaN comes later
    trainer = trainer_yaml(summary_freq=16, max_steps=1, hyperparameters={"buffer_size": 16})
    output = learn(trainer, "--env", endless.path, "eval.max_episode_steps=2")
    assert "s. No episode was completed since last summary. Training." in output
    assert "Environment/Cumulative Reward" not in scalars(RUN / "Ball")


def test_the_model_is_there_in_training_and_the_run_survives_a_kill(learn):
    trainer = trainer_yaml(max_steps=2e31)
    command = program("learn", trainer, "--env", learn.build.path, *SMALL)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for((RUN / "Ball.onnx").exists)
        finally:
            process.kill()
    onnxruntime.InferenceSession(RUN / "Ball.onnx")
    assert (RUN / "configuration.yaml").is_file()
    wait_for(lambda: not learn.build.survivors())
    learn(trainer, "--resume", "env.stop_value=0", "eval.every_env_steps=1")
    assert read_summary(RUN)["status"] == "finished"


def test_a_used_run_id_needs_force_which_keeps_the_last_run_and_the_users_files(learn):
    trainer = trainer_yaml()
    learn(trainer)
    first = contents(RUN)
    assert "--resume" in learn(trainer, status=2)
    assert "no Unity build" in learn(trainer, "--force", "--env=gone", status=2)
    assert "exited" in learn(trainer, "--force", "--env", Build("exits", "bad").path, status=2)
    assert first.items() <= contents(RUN).items()
    assert not Path("results/.replaced").exists()

    first = contents(RUN)
    names = ("good.onnx", "Ball.onnx.meta", "Ball/notes.txt", "checkpoints/good.pt")
    mine = [write(RUN / name, "mine") for name in names]
    assert "is now in" in learn(trainer, "--force")
    assert contents("results/.replaced/ppo/1") == first
    assert len(list(RUN.glob("Ball/events*"))) == 1
    second = read_summary(RUN)
    assert "Deleted" in learn(trainer, "--force", "--initialize-from=ppo")
    [kept] = Path("results/.replaced/ppo").iterdir()
    assert read_summary(kept) == second != read_summary(RUN)
    assert all(Path(path).read_text() == "mine" for path in mine)
    assert not list(RUN.rglob("*.bak"))
    assert len(find_results([Path("results")]).runs) == 1


@pytest.mark.long
def test_false_starts_delete_no_trained_run_and_can_be_resumed(learn, cli):
    learn(trainer_yaml())
    trained = read_summary(RUN)
    editor = Editor(free_port(), "signal")
    words = ["ball.yaml", "--force", f"env.port={editor.port}", "env.reconnect_timeout=0", *SMALL]
    for _ in range(2):
        stopped = meanwhile(editor.play, steps=3)
        assert (cli("learn", *words)[0], stopped()) == (0, "stop")
    assert read_summary("results/.replaced/ppo/1") == trained
    learn("ball.yaml", "--force")
    assert [read_summary(run) for run in Path("results/.replaced/ppo").iterdir()] == [trained]

    # With no save at an update, only one at the start can stand in for the moved checkpoint.
    rarely = ["eval.every_env_steps=0", "log.every_env_steps=1", "max_env_step=1e9"]
    command = program("learn", "--force", "--initialize-from=ppo", "--env", learn.build.path)
    with subprocess.Popen(
        [*command, *rarely, *SMALL], stdout=subprocess.PIPE, text=True
    ) as process:
        assert any("Step:" in line for line in process.stdout)
        process.kill()
    assert "from step 0" in learn("--resume", "max_env_step=1", "algo.collect.n_sample=64")


def test_a_run_that_cannot_be_moved_whole_is_left_as_it_was(monkeypatch):
    for name in ("config.yaml", "Ball/checkpoint.pt", "Ball.onnx", "run_logs/timers.json"):
        write(RUN / name, name)
    before = contents(RUN)
    assert len(files_of_run(RUN)) == 4
    rename = Path.rename

    def refuse_one(path, target):
        if path.name == "config.yaml":
            raise PermissionError(13, "It is in use", str(path))
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", refuse_one)
    with pytest.raises(ValueError, match=r"config\.yaml aside: It is in use"):
        Replacement(RunFolder(RUN), files_of_run(RUN)).move_aside()
    assert contents(RUN) == before


def test_a_run_that_is_still_training_is_not_replaced(learn):
    write(RUN / "config.yaml", "seed: 1")
    with RunFolder(RUN.absolute()).locked():
        assert "still writing" in learn("--force", status=2)
    assert not learn.build.notes("pid")


def test_resume_takes_up_edits_and_stretches_the_schedules_as_mlagents_does(learn):
    learn(
        trainer_yaml(),
        "model.activation=relu",
        "algo.learn.grad_clip_value=9",
        "--max-lifetime-restarts=0",
    )
    assert "raise max_steps in ball.yaml" in learn("ball.yaml", "--resume")

    edited = trainer_yaml(max_steps=512, hyperparameters={"batch_size": 32})
    output = learn(edited, "--resume", "--force", "--time-scale=2")
    assert "changes to max_steps (512)" in output
    assert summary_steps(output) == [320, 384, 448, 512]
    config = config_of()
    assert (config["algo"]["learn"]["batch_size"], config["model"]["activation"]) == (32, "relu")
    assert config["algo"]["learn"]["grad_clip_value"] == 9
    assert (config["env"]["engine"]["time_scale"], config["env"]["max_lifetime_restarts"]) == (
        2,
        None,
    )
    rates = [row["train/learning_rate"] for row in read_metrics(RUN)]
    assert rates == pytest.approx([3e-4, 1.5e-4, 1.5e-4, 0.75e-4], rel=1e-3)
    assert list(scalars(RUN / "Ball")["Environment/Cumulative Reward"]) == list(range(64, 513, 64))

    learn("--resume", "max_env_step=640")  # with no file, the run's own settings stand
    assert config_of()["algo"]["learn"]["batch_size"] == 32
    assert config_of()["env"]["engine"]["time_scale"] == 20
    assert read_summary(RUN)["env_steps"] == 640


def test_resume_refuses_edits_that_change_what_the_checkpoint_means(learn):
    def course(threshold, last):
        until = f"completion_criteria: {{behavior: Ball, threshold: {threshold}}}"
        return f"environment_parameters: {{a.b: {{curriculum: [{{value: 1, {until}}}, {last}]}}}}"

    learn(trainer_yaml(course(9, "{value: 2}")))
    before = contents(RUN)
    more = {"max_steps": 384, "top": course(9, "{value: 2}")}
    edits = {
        "network_settings.hidden_units": {"network_settings": {"hidden_units": 8}},
        "reward_signals.extrinsic.gamma": {"reward_signals": {"extrinsic": {"gamma": 0.5}}},
        "environment_parameters": {"top": course(9, "{value: 3}")},
        "cannot change environment_parameters": {"top": ""},
    }
    for name, edit in edits.items():
        assert name in learn(trainer_yaml(**more | edit), "--resume", status=2)
    assert contents(RUN) == before

    # Below any score, since the seed is random and one episode decides.
    learn(trainer_yaml(course(-1, "{value: 2}"), max_steps=512), "--resume")
    assert read_metrics(RUN)[-1]["lesson/a.b"] == 1


def test_signals_and_cloning_have_mlagents_tags_and_resume_as_the_file_says(learn):
    write_demo("ball.demo", signal_records(50))
    small = {"strength": 0.1, "network_settings": {"hidden_units": 8}}
    signals = {"extrinsic": {}, "curiosity": small, "gail": small | {"demo_path": "ball.demo"}}
    learn(trainer_yaml(reward_signals=signals, behavioral_cloning={"demo_path": "ball.demo"}))
    assert read_summary(RUN)["learner"] == "fused"
    tags = {"Policy/Curiosity Reward", "Policy/Gail Value Estimate", "Losses/Pretraining Loss"}
    assert tags <= scalars(RUN / "Ball").keys()
    written = yaml.safe_load((RUN / "configuration.yaml").read_text())["behaviors"]["Ball"]
    assert written["reward_signals"]["gail"]["network_settings"]["hidden_units"] == 8
    assert written["behavioral_cloning"]["demo_path"] == str(Path("ball.demo").absolute())

    refusal = learn(trainer_yaml(max_steps=384), "--resume", status=2)
    assert "cannot change reward_signals.curiosity, reward_signals.gail" in refusal
    learn(trainer_yaml(max_steps=384, reward_signals=signals), "--resume")
    assert ["cloning/loss" in row for row in read_metrics(RUN)] == [True, True, False]

    Path("ball.demo").unlink()
    assert "reward.gail.demos: there is no file" in learn("ball.yaml", "--run-id=b", status=2)
    stopping = ["--env", Build("signal", "stops", fault="stop", always=True).path]
    learn("ball.yaml", "--resume", "--inference", *stopping)  # which needs no recordings


def test_taking_the_memory_out_is_an_edit_too(learn):
    learn(trainer_yaml(max_steps=1, network_settings={"memory": {"memory_size": 8}}))
    assert "network_settings.memory" in learn(trainer_yaml(), "--resume", status=2)


def test_a_run_with_no_file_can_be_carried_on_with_one(learn):
    learn("max_env_step=128", "algo.collect.n_sample=128")
    text = "behaviors: {Ball: {max_steps: 256, hyperparameters: {buffer_size: 64}}}"
    assert "differs from the file" in learn(write("later.yaml", text), "--resume")
    config = config_of()
    assert config["model"]["encoder_hidden_size_list"] == [64, 64]
    assert (config["algo"]["collect"]["n_sample"], read_summary(RUN)["env_steps"]) == (64, 256)


def test_initialize_from_and_init_path_take_the_weights_and_their_network(learn):
    learn(trainer_yaml(checkpoint_interval=128), "--run-id=old")
    frozen = ["algo.learn.learning_rate=0", "max_env_step=1", "algo.collect.n_sample=64"]
    learn("--initialize-from=old", *frozen)  # with no file, so with another network by default
    latest = weights_of("results/old/checkpoints/latest.pt")
    key = "actor_head.0.weight"
    assert weights_of(RUN / "checkpoints/latest.pt")[key] == latest[key]
    assert read_summary(RUN)["env_steps"] == 64

    trainer = trainer_yaml(init_path="Ball-128.pt", network_settings={"hidden_units": 8})
    output = learn(trainer, "--initialize-from=old", "--run-id=new", *frozen)
    assert "differs from the file in network_settings.hidden_units" in output
    taken = weights_of("results/new/checkpoints/latest.pt")[key]
    assert taken == weights_of("results/old/Ball/Ball-128.pt")[key] != latest[key]

    trainer = trainer_yaml(init_path="results/old/Ball/checkpoint.pt")
    config = yaml.safe_load(learn(trainer, "--cfg", "job"))
    assert Path(config["init_from"]).samefile("results/old/checkpoints/latest.pt")


@pytest.mark.parametrize(
    ("in_file", "flags", "resumes"),
    [
        ("{resume: true}", ["--initialize-from=old"], False),
        ("{initialize_from: old}", ["--resume"], True),
        ("{initialize_from: old, resume: true}", [], True),
        ("{}", ["--load", "--initialize-from=old"], True),
    ],
)
def test_between_resuming_and_initialising_a_flag_wins(learn, in_file, flags, resumes):
    output = learn(trainer_yaml(f"checkpoint_settings: {in_file}"), *flags, status=2)
    assert f"There is no run at {RUN if resumes else Path('results/old')}" in output


def test_inference_plays_the_latest_weights_and_writes_nothing(learn):
    fast = {"learning_rate": 0.01, "buffer_size": 256}
    trainer = trainer_yaml(max_steps=2048, hyperparameters=fast, network_settings={"normalize": 1})
    learn(trainer, "--seed=0", "env.parameters.mass=3")
    before = contents("results")
    stopping = ["--env", Build("signal", "stops", fault="stop", after=30, always=True).path]

    def rewards(*words):
        output = learn(trainer, "--inference", *stopping, *words)
        return set(re.findall(r"Mean Reward: ([\d.]+)\. .* Not Training\.", output)), output

    seen, output = rewards("--resume", "--deterministic")
    assert (seen, summary_steps(output)) == ({"1.000"}, [2112, 2176, 2240])
    seen, output = rewards("--run-id=other")
    assert max(map(float, seen)) < 0.9
    assert "untrained weights" in output
    assert contents("results") == before
    config = yaml.safe_load(learn("--resume", "--inference", "--cfg", "job"))
    assert config["env"]["parameters"] == {"mass": 3}


@pytest.mark.long
def test_a_sweep_goes_in_the_run_ids_folder_and_beats_the_file(learn):
    trainer = trainer_yaml(max_steps=128)
    words = [trainer, "-m", "env.engine.width=16,32", "hydra.sweeper.n_jobs=1"]
    write(RUN / "Ball/checkpoint.pt", "theirs")
    assert "already holds a run" in learn(*words, status=2)
    learn(*words, "--force")
    assert Path("results/.replaced/ppo/1/Ball/checkpoint.pt").read_text() == "theirs"
    for job, size in enumerate([16, 32]):
        written = yaml.safe_load((RUN / f"{job}/configuration.yaml").read_text("utf-8"))
        assert written["engine_settings"]["width"] == size
        assert (RUN / f"{job}/Ball.onnx").is_file()
    assert "0 of them left" in learn(*words, "--resume")
    assert "ppo/0" in learn("--initialize-from=ppo", "--run-id=b", status=2)
    assert "that it replaces" in learn(*words, "--force", "--initialize-from=ppo/0", status=2)
    mine = [write(RUN / name, "mine") for name in ("notes.txt", "0/notes.txt")]
    learn(trainer, "--force")
    assert all(Path(path).read_text() == "mine" for path in mine)
    assert not (RUN / "sweep.json").exists()
    assert Path("results/.replaced/ppo/2/1/Ball.onnx").is_file()


def test_stop_in_the_editor_saves_at_once_and_play_carries_the_run_on(cli):
    editor = Editor(free_port(), "signal")

    def user():
        editor.play(steps=20)
        wait_for((RUN / "policy.onnx").exists)
        saved = sorted(path.name for path in RUN.glob("Ball/*.onnx"))
        editor.play()
        return saved

    saved_at_stop = meanwhile(user)
    status, out, _ = cli("learn", trainer_yaml(max_steps=384), f"env.port={editor.port}", *SMALL)
    assert saved_at_stop() == ["Ball-128.onnx"]
    assert (status, read_summary(RUN)["status"]) == (0, "finished")
    assert summary_steps(out) == list(range(64, 385, 64))
    [paused] = [row for row in read_metrics(RUN) if "env/paused_seconds" in row]
    assert 0 < paused["time/env"] < paused["time/elapsed"] - paused["env/paused_seconds"]


def test_a_run_that_is_stopped_ends_normally(cli):
    editor = Editor(free_port(), "signal")
    stopped = meanwhile(editor.play, steps=20)
    words = [trainer_yaml(max_steps=1e6), f"env.port={editor.port}", "env.reconnect_timeout=0.1"]
    status, out, _ = cli("learn", *words, *SMALL)
    assert (stopped(), status, read_summary(RUN)["status"]) == ("stop", 0, "interrupted")
    assert "add --resume" in out
    assert (RUN / "Ball.onnx").read_bytes() == (RUN / "Ball/Ball-128.onnx").read_bytes()


def test_a_run_of_mlagents_learn_is_carried_on_and_its_files_stay_whole(learn):
    save(SIGNAL, RUN / "Ball/checkpoint.pt", steps=1000)
    model = onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch")
    for name in ("Ball.onnx", "Ball/Ball-1000.onnx"):
        onnx.save(model, RUN / name)
    write(RUN / "Ball/Ball-500.onnx", "version https://git-lfs.github.com/spec/v1")
    write(RUN / "Ball/Ball-1128.pt", "whose model has been moved into the game")
    write(RUN / "run_logs/training_status.json", '{"size": {"lesson_num": 1}}')
    until = "completion_criteria: {behavior: Ball, threshold: 9}"
    course = (
        f"environment_parameters: {{size: {{curriculum: [{{value: 1, {until}}}, {{value: 2}}]}}}}"
    )
    trainer = trainer_yaml(course, max_steps=1000, keep_checkpoints=1, checkpoint_interval=128)
    write(RUN / "configuration.yaml", Path(trainer).read_text() + "\nenv_settings: {num_envs: 9}")
    theirs = contents(RUN)
    assert "already holds a run" in learn(status=2)
    assert "raise max_steps" in learn(trainer, "--resume")

    output = learn("--resume", "max_env_step=1256")  # with no file, so their own is read
    assert summary_steps(output) == [1024, 1088, 1152, 1216]
    assert {row["lesson/size"] for row in read_metrics(RUN)} == {1}
    assert config_of()["env"]["collector_env_num"] == 1
    rates = [row["time/steps_per_second"] for row in read_metrics(RUN)]
    assert min(rates) <= read_summary(RUN)["steps_per_second"] <= max(rates)  # of its own steps
    for path, content in theirs.items():
        is_renewed = path.name in ("Ball.onnx", "configuration.yaml")
        assert (RUN / (f"{path}.1.bak" if is_renewed else path)).read_bytes() == content
    assert {path.name for path in RUN.glob("Ball/Ball-*.pt")} == {"Ball-1128.pt", "Ball-1256.pt"}
    assert (RUN / "Ball.onnx").read_bytes() == (RUN / "Ball/Ball-1256.onnx").read_bytes()

    save(SIGNAL, RUN / "Ball/checkpoint.pt", steps=9000)
    trainer = trainer_yaml(course, max_steps=1384)  # whose network is not the checkpoint's
    assert "has since trained this run to step 9,000" in learn(trainer, "--resume")
    assert read_summary(RUN)["env_steps"] == 1384
    assert config_of()["model"]["encoder_hidden_size_list"] == [8, 8]

    def start_of(*words):
        config = yaml.safe_load(learn("--cfg", "job", "--initialize-from=ppo", *words))
        return Path(config["init_from"]).relative_to(RUN.absolute()).as_posix()

    assert "did not train Goalie" in learn("--initialize-from=ppo", "--behavior=Goalie", status=2)
    save(SIGNAL, RUN / "Goalie/checkpoint.pt")
    assert start_of("--behavior=Goalie") == "Goalie/checkpoint.pt"
    assert start_of("--behavior=Ball") == "checkpoints/latest.pt"
    assert start_of(trainer_yaml(init_path="checkpoint.pt")) == "Ball/checkpoint.pt"


@pytest.mark.parametrize(("name", "best"), [("a/b:c", "policy.onnx"), ("Policy", "best.onnx")])
def test_an_awkward_behaviour_name_still_gives_two_models(learn, name, best):
    build = Build("signal", "named", names=[f"{name}?team=0"])
    learn("--env", build.path, "max_env_step=1", "algo.collect.n_sample=64")
    expected = {best, re.sub(r"\W", "_", name) + ".onnx"}
    assert {path.name for path in RUN.glob("*.onnx")} == expected
