"""An ML-Agents trainer config as an experiment.

Its account has only what is particular to the file. docs/mlagents.md has the standing differences.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from rl_pipeline.config.env_schema import EDITOR
from rl_pipeline.config.nested import flatten, nest_all
from rl_pipeline.config.policies import ANY_OTHER, OPTION, name_for
from rl_pipeline.interop.conversion import Conversion
from rl_pipeline.interop.mlagents.imitation import (
    SECTIONS,
    drop_absent_recordings,
    imitation_values,
    lacks_extrinsic,
    learnt_signals,
)
from rl_pipeline.interop.mlagents.network import model_settings
from rl_pipeline.interop.mlagents.trainer_config import TrainerConfig
from rl_pipeline.interop.mlagents.trainer_keys import GAME_KEYS, TRAINERS
from rl_pipeline.interop.mlagents.trainer_parameters import convert_parameters
from rl_pipeline.interop.mlagents.trainer_schema import (
    Behavior,
    EnvSection,
    SACBehavior,
    Section,
    SelfPlay,
    TrainerFile,
)

UNLIMITED_RESTARTS = 1_000_000
EVALUATIONS_A_RUN = 10
MOST_STEPS_BETWEEN_EVALUATIONS = 100_000  # since many runs are stopped long before max_steps

# What ML-Agents' trainers always do.
SAC_VALUES = {"algo.learn.critic_layer_norm": False, "algo.learn.target_branch_entropy": 0.2}
PPO_VALUES = {
    "algo.collect.value_lambda": None,
    "algo.learn.recompute_adv": False,
    "algo.learn.target_kl": None,
    "algo.learn.reused_rollouts": 0,
    "algo.learn.max_megaflops": None,
    "algo.learn.entropy_per_branch": True,
    "algo.learn.value_clip": None,  # its own never takes effect
    "algo.learn.value_weight": 0.5,
    "algo.learn.value_norm": False,
    "algo.learn.centre_values": False,
    "algo.learn.adv_norm": "rollout",
    "algo.learn.grad_clip_value": None,
}
OF_THE_TASK = (
    *(f"algo.{OPTION}", "algo.collect.discount_factor", "algo.collect.save_replay_buffer"),
    *("model.memory_size", "model.sequence_length", "model.vis_encode_type"),
    "model.goal_conditioning_type",
)


def convert(trainer: TrainerConfig, drops_absent_recordings: bool = False) -> Conversion:
    """Where the run's folder is, and which weights it starts from, are left to the caller."""
    file = trainer.file
    usual = next(iter(trainer.all_behaviors), None)  # whose settings are also the run's own
    result = Conversion({"env": "unity", "algo": usual.trainer_type if usual else "ppo"})
    for behavior in trainer.all_behaviors if drops_absent_recordings else ():
        absent = drop_absent_recordings(behavior)
        result.unsupported |= dict.fromkeys(absent, "its demo_path leads nowhere")
    values = game_values(file)
    if "run_id" in file.checkpoint_settings.model_fields_set:
        values["exp_name"] = file.checkpoint_settings.run_id
    if file.env_settings.seed >= 0:
        values["seed"] = file.env_settings.seed
    values["env.behavior"] = trainer.name
    values["env.parameters"] = convert_parameters(file.environment_parameters, trainer.name, result)
    result.note_strays(file.stray_keys(""))
    if usual is not None:
        values |= _training_values(usual)
    result.values = nest_all(values)
    if trainer.listed:
        result.values["policies"] = _policies(trainer, result.options["algo"])
    has_defaults = file.default_settings is not None
    for name, behavior in trainer.listed.items():
        prefix = f"behaviors.{name}." * (len(trainer.listed) > 1)
        _note_differences(behavior, result, has_defaults, prefix)
    if trainer.behavior is not None and not trainer.listed:
        _note_differences(trainer.behavior, result, has_defaults)
    return result


def without_tuning(values: Mapping[str, Any]) -> dict[str, Any]:
    """A conversion's values, with our own defaults left to say how each policy learns.

    What the file says of the task stays: its rewards, discount, opponents, memory and lessons.
    """
    tuning = flatten({group: values.get(group, {}) for group in ("algo", "model")})
    kept = {key: value for key, value in values.items() if key not in ("algo", "model")}
    if "policies" in values:
        kept["policies"] = {name: without_tuning(own) for name, own in values["policies"].items()}
    return kept | nest_all({key: tuning[key] for key in tuning if key in OF_THE_TASK})


def game_values(file: TrainerFile) -> dict[str, Any]:
    """By dotted key: which game is run and how, and on what device."""
    env = file.env_settings
    values = _by_table(file, GAME_KEYS) | _restart_limits(env)
    values["env.executable"] = env.env_path or EDITOR
    values["env.no_graphics_monitor"] &= not file.engine_settings.no_graphics  # which wins there
    values["env.start_timeout"] = env.timeout_wait
    values["env.base_port"] = env.base_port if "base_port" in env.model_fields_set else None
    values["device"] = file.torch_settings.device or "auto"
    return values


def evaluation_interval(max_steps: int) -> int:
    return min(max(max_steps // EVALUATIONS_A_RUN, 1), MOST_STEPS_BETWEEN_EVALUATIONS)


def _by_table(section: Section, keys: Mapping[str, str]) -> dict[str, Any]:
    return {ours: attrgetter(theirs)(section) for theirs, ours in keys.items()}


def _restart_limits(env: EnvSection) -> dict[str, Any]:
    """Only those that were given, as ours let a long run live. Theirs are for each build."""
    values: dict[str, Any] = {}
    if env.model_fields_set & {"restarts_rate_limit_n", "restarts_rate_limit_period_s"}:
        rate = env.restarts_rate_limit_n
        values["env.max_restarts"] = rate * env.num_envs if rate >= 0 else UNLIMITED_RESTARTS
        values["env.restart_window"] = env.restarts_rate_limit_period_s
    if "max_lifetime_restarts" in env.model_fields_set:
        total = env.max_lifetime_restarts
        values["env.max_lifetime_restarts"] = total * env.num_envs if total >= 0 else None
    return values


def _training_values(behavior: Behavior) -> dict[str, Any]:
    hyper = behavior.hyperparameters
    keys = TRAINERS[behavior.trainer_type]
    is_sac = isinstance(behavior, SACBehavior)
    values = _by_table(behavior, keys.plain) | imitation_values(behavior)
    values |= SAC_VALUES if is_sac else PPO_VALUES
    shares_critic = not is_sac and hyper.shared_critic
    values["model"] = model_settings(behavior.network_settings, shares_critic, is_sac)
    for name, key in keys.scheduled.items():
        start = getattr(hyper, name)
        kind = getattr(hyper, f"{name}_schedule") or hyper.learning_rate_schedule
        values[key.ours] = {"start": start, "end": key.end} if kind == "linear" else start

    if behavior.self_play is not None:
        given = behavior.self_play.model_dump(include=set(SelfPlay.model_fields))
        values["self_play"] = given | {"sampling": "uniform"}

    steps = max(behavior.max_steps, 1)
    values["max_env_step"] = steps
    values["eval.every_env_steps"] = evaluation_interval(steps)
    if behavior.keep_checkpoints <= 0:
        values["checkpoint.keep"] = None
    elif behavior.even_checkpoints:
        values["checkpoint.every_env_steps"] = max(steps // behavior.keep_checkpoints, 1)
    return values


def _policies(trainer: TrainerConfig, usual_algo: str) -> dict[str, Any]:
    behaviors = dict(trainer.listed)
    if trainer.behavior is not None:
        behaviors[ANY_OTHER] = trainer.behavior
    names = {
        each: "default_settings" if each == ANY_OTHER else name_for(each) for each in behaviors
    }
    return {
        names[each]: {"behavior": each} | _policy_values(behavior, usual_algo)
        for each, behavior in behaviors.items()
    }


def _policy_values(behavior: Behavior, usual_algo: str) -> dict[str, Any]:
    """Each listed behaviour spells out all of its own, so that it takes none from another."""
    values = nest_all(dict.fromkeys(("self_play", *SECTIONS), False) | _training_values(behavior))
    values["model"] = {"memory_size": 0} | values["model"]
    if behavior.trainer_type != usual_algo:
        values["algo"][OPTION] = behavior.trainer_type
    return values


def _note_differences(
    behavior: Behavior, result: Conversion, has_defaults: bool, prefix: str = ""
) -> None:
    """`prefix` says which of several behaviours it is."""
    result.note_strays(behavior.stray_keys(prefix))
    if lacks_extrinsic(behavior) and not learnt_signals(behavior):
        result.inexact[f"{prefix}reward_signals"] = (
            "it lists no signal with any strength, so the game's reward is used"
        )
    elif lacks_extrinsic(behavior) and has_defaults:
        result.inexact[f"{prefix}reward_signals"] = (
            "it lists no extrinsic signal, so the game's reward is not used. Beside"
            " default_settings, mlagents-learn adds one unasked"
        )
    if behavior.max_steps == 0:
        result.inexact[f"{prefix}max_steps"] = "a run makes at least one update"
    if behavior.network_settings.deterministic:
        result.inexact[f"{prefix}network_settings.deterministic"] = (
            "training still samples its actions, since it cannot learn without that"
        )
