"""The keys that mean the same in an ML-Agents trainer config and in ours, as `theirs: ours`."""

from typing import NamedTuple

from rl_pipeline.config.nested import is_under
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.interop.mlagents.imitation import SECTIONS

# Under a behaviour.
BEHAVIOR_KEYS = {
    "max_steps": "max_env_step",
    "summary_freq": "log.every_env_steps",
    "checkpoint_interval": "checkpoint.every_env_steps",
    "keep_checkpoints": "checkpoint.keep",
    "hyperparameters.batch_size": "algo.learn.batch_size",
    "threaded": "threaded",
    "reward_signals.extrinsic.gamma": "algo.collect.discount_factor",
    "reward_signals.extrinsic.strength": "reward.weights.env",
}
PPO_KEYS = BEHAVIOR_KEYS | {
    "hyperparameters.buffer_size": "algo.collect.n_sample",
    "hyperparameters.num_epoch": "algo.learn.epoch_per_collect",
    "hyperparameters.lambd": "algo.collect.gae_lambda",
}
SAC_KEYS = BEHAVIOR_KEYS | {
    "hyperparameters.buffer_size": "algo.collect.buffer_size",
    "hyperparameters.buffer_init_steps": "algo.collect.buffer_init_steps",
    "hyperparameters.save_replay_buffer": "algo.collect.save_replay_buffer",
    "hyperparameters.tau": "algo.learn.tau",
    "hyperparameters.init_entcoef": "algo.learn.entropy_weight",
    "hyperparameters.steps_per_update": "algo.learn.steps_per_update",
    "hyperparameters.reward_signal_steps_per_update": "algo.learn.signal_steps_per_update",
}
# At the top of the file.
GAME_KEYS = {
    "env_settings.env_args": "env.args",
    "env_settings.num_envs": "env.collector_env_num",
    "env_settings.num_areas": "env.num_areas",
    "env_settings.timeout_wait": "env.step_timeout",
    "engine_settings.no_graphics": "env.no_graphics",
    "engine_settings.no_graphics_monitor": "env.no_graphics_monitor",
    "engine_settings.width": "env.engine.width",
    "engine_settings.height": "env.engine.height",
    "engine_settings.quality_level": "env.engine.quality_level",
    "engine_settings.time_scale": "env.engine.time_scale",
    "engine_settings.target_frame_rate": "env.engine.target_frame_rate",
    "engine_settings.capture_frame_rate": "env.engine.capture_frame_rate",
}


class ScheduledKey(NamedTuple):
    """One of ours that takes a schedule, and where ML-Agents' linear one ends."""

    ours: str
    end: float


# Under `hyperparameters`. Each has a NAME_schedule beside it.
SCHEDULED_KEYS = {
    "learning_rate": ScheduledKey("algo.learn.learning_rate", 1e-10),
    "beta": ScheduledKey("algo.learn.entropy_weight", 1e-5),
    "epsilon": ScheduledKey("algo.learn.clip_ratio", 0.1),
}


class TrainerKeys(NamedTuple):
    """Those of one `trainer_type`."""

    target: str  # of our algorithm
    plain: dict[str, str]
    scheduled: dict[str, ScheduledKey]


SAC_SCHEDULED_KEYS = {"learning_rate": SCHEDULED_KEYS["learning_rate"]}
TRAINERS = {
    "ppo": TrainerKeys("rl_pipeline.PPO", PPO_KEYS, SCHEDULED_KEYS),
    "poca": TrainerKeys("rl_pipeline.POCA", PPO_KEYS, SCHEDULED_KEYS),
    "sac": TrainerKeys("rl_pipeline.SAC", SAC_KEYS, SAC_SCHEDULED_KEYS),
}


def trainer_type_of(target: str) -> str:
    """Any algorithm that ML-Agents lacks passes for PPO."""
    return next((name for name, each in TRAINERS.items() if each.target == target), "ppo")


def their_name_for(key: str, trainer_type: str = "ppo") -> str:
    """The setting that one of our keys comes from, or that key itself if there is none."""
    if as_run_key(key) != key:
        return f"{their_name_for(as_run_key(key), trainer_type)} of {key.split('.')[1]}"
    trainer = TRAINERS[trainer_type]
    names = trainer.plain | GAME_KEYS
    names |= {f"hyperparameters.{name}": each.ours for name, each in trainer.scheduled.items()}
    names |= {theirs: ours for ours, theirs in SECTIONS.items()}
    names |= {
        "trainer_type": "algo._target_",
        "hyperparameters.shared_critic": "model.share_encoder",
        "network_settings.normalize": "model.obs_norm",
        "network_settings.hidden_units or num_layers": "model.encoder_hidden_size_list",
        "network_settings.memory": "model.memory_size",
        "network_settings": "model",
        "environment_parameters": "env.parameters",
    }
    return next((theirs for theirs, ours in names.items() if is_under(key, [ours])), key)
