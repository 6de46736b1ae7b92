"""An ML-Agents trainer config as an experiment, with an account of what is not the same."""

from collections.abc import Mapping
from typing import Any

from rl_pipeline.config.env_schema import EDITOR
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.nested import merge
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.mlagents.network import model_settings
from rl_pipeline.interop.mlagents.trainer_parameters import convert_parameters
from rl_pipeline.interop.mlagents.trainer_schema import Behavior, TrainerFile, checked

# Where ML-Agents' linear schedules end.
FINAL_LEARNING_RATE = 1e-10
FINAL_BETA = 1e-5
FINAL_EPSILON = 0.1
UNLIMITED_RESTARTS = 1_000_000
OLD_FORMAT_KEYS = {"trainer", "batch_size", "buffer_size", "hidden_units", "max_steps"}

CONVOLUTIONS = {  # channels, kernels and strides
    "simple": ([16, 32], [8, 4], [4, 2]),
    "nature_cnn": ([32, 64, 64], [8, 4, 3], [4, 2, 1]),
    "match3": ([35, 144], [3, 3], [1, 1]),
}

NO_COUNTERPART = {
    "threaded": "collecting and learning take turns",
    "framework": "ML-Agents ignores it too",
    "env_settings.base_port": "builds find free ports",
    "env_settings.restarts_rate_limit_n": "see env.max_restarts",
    "env_settings.restarts_rate_limit_period_s": "see env.restart_window",
    "checkpoint_settings.force": "a run is never overwritten",
    "checkpoint_settings.train_model": "a run always trains",
    "checkpoint_settings.results_dir": "use hydra.run.dir",
    "debug": "the players' logs are always kept",
}


def convert(content: Mapping[str, Any], behavior: str | None) -> Conversion:
    if "behaviors" not in content and any(
        isinstance(section, Mapping)
        and key != "default_settings"
        and OLD_FORMAT_KEYS & set(section)
        for key, section in content.items()
    ):
        raise UserError(
            "This is the old flat format, from before ML-Agents 1.1 (2020). Convert it first with"
            " `python -m mlagents.trainers.upgrade_config OLD NEW`."
        )
    file = checked(TrainerFile, content, "")
    name = _choose(file, behavior)
    own = file.behaviors.get(name or "") or {}
    if not isinstance(own, Mapping):
        raise UserError(f"behaviors.{name} should be a section of settings.")
    settings = merge(file.default_settings, own)
    if (trainer := settings.get("trainer_type") or "ppo") != "ppo":
        raise UserError(f"trainer_type: {trainer} is not supported. Only ppo can be imported.")
    trained = checked(Behavior, settings, f"behaviors.{name}" if name else "default_settings")

    result = Conversion({"env": "unity", "algo": "ppo"})
    parameters = convert_parameters(file.environment_parameters, name, result)
    result.values |= _run(file, trained, result)
    result.values["env"] = {"behavior": name} | _env(file, result) | {"parameters": parameters}
    result.values |= _learning(trained, result)
    _note_cloning(trained, result)
    _note_what_is_missing(file, trained, result)
    return result


def _choose(file: TrainerFile, behavior: str | None) -> str | None:
    names = list(file.behaviors)
    if not (names or file.default_settings):
        raise UserError("It has no `behaviors`, so it is not an ML-Agents trainer config.")
    if behavior is None and len(names) > 1:
        raise UserError(
            f"It has several behaviours: {', '.join(names)}. A run trains one: choose it, as in"
            f" --behavior {names[0]}"
        )
    if behavior is not None and behavior not in names and not file.default_settings:
        raise UserError(f"It has no behaviour {behavior}. {suggest(behavior, names)}")
    return behavior or next(iter(names), None)


def _run(file: TrainerFile, trained: Behavior, result: Conversion) -> dict[str, Any]:
    optional = {
        "exp_name": file.checkpoint_settings.run_id,
        "device": file.torch_settings.device,
        "seed": file.env_settings.seed if file.env_settings.seed >= 0 else None,
    }
    if optional["seed"] is None:
        result.inexact["env_settings.seed"] = (
            "-1 means a random seed there; here it is 0 unless set"
        )
    interval = trained.checkpoint_interval
    if trained.even_checkpoints and trained.keep_checkpoints:
        interval = max(trained.max_steps // trained.keep_checkpoints, 1)
    return {key: value for key, value in optional.items() if value is not None} | {
        "max_env_step": trained.max_steps,
        "eval": {"every_env_steps": interval},
        "log": {"every_env_steps": trained.summary_freq},
        "checkpoint": {"every_env_steps": interval, "keep": trained.keep_checkpoints},
    }


def _env(file: TrainerFile, result: Conversion) -> dict[str, Any]:
    env = file.env_settings
    engine = file.engine_settings
    result.inexact["env_settings.timeout_wait"] = (
        "it limits the time between the trained behaviour's decisions, not between messages"
    )
    result.inexact["env_settings.num_envs"] = "one more build is started, for evaluation"
    result.inexact["env_settings.max_lifetime_restarts"] = "it is a limit for each hour"
    restarts = env.max_lifetime_restarts
    return {
        "executable": env.env_path or EDITOR,
        "args": env.env_args,
        "collector_env_num": env.num_envs,
        "num_areas": env.num_areas,
        "start_timeout": env.timeout_wait,
        "step_timeout": env.timeout_wait,
        "max_restarts": restarts if restarts >= 0 else UNLIMITED_RESTARTS,
        "no_graphics": engine.no_graphics,
        "engine": engine.model_dump(exclude={"no_graphics", "no_graphics_monitor"}),
    }


def _learning(trained: Behavior, result: Conversion) -> dict[str, Any]:
    hyper = trained.hyperparameters
    network = trained.network_settings
    extrinsic = trained.reward_signals.extrinsic
    layer_count = max(network.num_layers, 1)  # ML-Agents always builds the first

    def scheduled(start: float, end: float, kind: str | None) -> Any:
        is_linear = (kind or hyper.learning_rate_schedule) == "linear"
        return {"start": start, "end": end} if is_linear else start

    result.inexact |= {
        "time_horizon": "advantages run to the end of the rollout, with no cut before it",
        "hyperparameters.batch_size": "leftover steps are spread over the minibatches, not dropped",
        "hyperparameters.epsilon": "the ratio is clipped for the whole action, not for each part",
        "hyperparameters.beta": (
            "with both continuous and discrete actions, they share one weight, the mean of theirs"
        ),
    }
    result.inexact["hyperparameters.learning_rate"] = (
        "Adam's epsilon is 1e-5, not 1e-8; continuous actions are not divided by 3 on the way out,"
        " so they move faster"
    )
    signals = trained.reward_signals.model_fields_set
    if signals and "extrinsic" not in signals:
        result.inexact["reward_signals"] = (
            "it lists no extrinsic signal, but the game's reward is used"
        )
    if network.normalize:
        result.inexact["network_settings.normalize"] = (
            "clips at 10, not 5, and also covers uncompressed sensors of higher rank"
        )
    if network.vis_encode_type != "fully_connected":
        layers = CONVOLUTIONS.get(network.vis_encode_type, CONVOLUTIONS["nature_cnn"])
        channels, kernels, strides = (str(each).replace(" ", "") for each in layers)
        sizes = ",".join([channels[:-1], *[str(network.hidden_units)] * (1 + layer_count)])
        result.inexact["network_settings.vis_encode_type"] = (
            "the file does not say whether there are cameras, so images are flattened. For a CNN,"
            f" add model.encoder_hidden_size_list={sizes}] model.kernel_size={kernels}"
            f" model.stride={strides}"
        )
    memory = {} if network.memory is None else network.memory.model_dump()
    if memory:
        result.inexact["network_settings.memory"] = (
            "actor and critic share one LSTM, and read its output beside their own features"
        )
    if network.goal_conditioning_type == "hyper":
        result.inexact["network_settings.goal_conditioning_type"] = (
            "goal signals, if any, are ordinary observations"
        )
    return {
        "reward": {"weights": {"env": extrinsic.strength}},
        "model": model_settings(network, hyper.shared_critic),
        "algo": {
            "collect": {
                "n_sample": hyper.buffer_size,
                "discount_factor": extrinsic.gamma,
                "gae_lambda": hyper.lambd,
            },
            "learn": {
                "epoch_per_collect": hyper.num_epoch,
                "batch_size": hyper.batch_size,
                "learning_rate": scheduled(hyper.learning_rate, FINAL_LEARNING_RATE, None),
                "entropy_weight": scheduled(hyper.beta, FINAL_BETA, hyper.beta_schedule),
                "clip_ratio": scheduled(hyper.epsilon, FINAL_EPSILON, hyper.epsilon_schedule),
                "entropy_per_branch": True,
                "value_clip": None,  # ML-Agents' own never takes effect
                "value_weight": 0.5,
                "value_norm": False,
                "adv_norm": "rollout",
                "grad_clip_value": None,
            },
        },
    }


def _note_cloning(trained: Behavior, result: Conversion) -> None:
    if trained.behavioral_cloning is None:
        return
    if trained.network_settings.memory is not None:
        result.unsupported["behavioral_cloning"] = "cloning into a model with a memory"
        return
    result.demos = trained.behavioral_cloning.demo_path
    result.inexact["behavioral_cloning"] = (
        "cloning is a run of its own, before PPO and not beside it"
    )


def _note_what_is_missing(file: TrainerFile, trained: Behavior, result: Conversion) -> None:
    def value(key: str) -> Any:
        found: Any = trained if key.partition(".")[0] in Behavior.model_fields else file
        for part in key.split("."):
            found = getattr(found, part)
        return found

    result.left_out |= {key: why for key, why in NO_COUNTERPART.items() if value(key) is not None}
    features = {
        "network_settings.deterministic": "training without sampling",
        "reward_signals.curiosity": "an intrinsic reward",
        "reward_signals.rnd": "an intrinsic reward",
        "reward_signals.gail": "a reward learnt from demonstrations",
        "self_play": "past selves as opponents; without it, all teams share the latest policy",
        "init_path": "an ML-Agents checkpoint cannot be read",
        "checkpoint_settings.initialize_from": "an ML-Agents checkpoint cannot be read",
        "checkpoint_settings.load_model": "an ML-Agents checkpoint cannot be read",
        "checkpoint_settings.resume": "an ML-Agents checkpoint cannot be read",
        "checkpoint_settings.inference": "use the play verb",
        "engine_settings.no_graphics_monitor": "graphics for one build only",
    }
    in_use = {key: what for key, what in features.items() if value(key) not in (None, False)}
    result.unsupported = in_use | result.unsupported
