"""What the fused backend supports. A key that is not listed here sends a run to autograd."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rl_pipeline.models.policy import Policy


class Only(NamedTuple):
    """The supported values of a key, and what to tell the user about any other."""

    values: tuple[Any, ...]
    otherwise: str | None = None


ANY = None
ACTIVATIONS = ("tanh", "relu", "elu", "silu")

SUPPORTED: dict[str, Only | None] = {
    "model.action_kind": ANY,
    "model.obs_norm": ANY,
    "model.obs_clip": ANY,
    "model.encoder": Only((None,), "the model has its own encoder"),
    "model.encoder_hidden_size_list": ANY,
    "model.kernel_size": ANY,
    "model.stride": ANY,
    "model.vis_encode_type": ANY,  # but for resnet, if there is an image
    "model.image_layout": ANY,
    "model.entity_encoder": ANY,  # this and the next three, so long as there is no such part
    "model.attention_size": ANY,
    "model.entity_norm": ANY,
    "model.goal_conditioning_type": ANY,
    "model.activate_encoder_output": ANY,
    "model.share_encoder": ANY,
    "model.memory_size": ANY,
    "model.memory_wiring": ANY,
    "model.sequence_length": ANY,
    "model.activation": Only(ACTIVATIONS),
    "model.critic_activation": Only((None, *ACTIVATIONS)),
    "model.actor_head_layer_num": ANY,
    "model.actor_head_hidden_size": ANY,
    "model.critic_head_layer_num": ANY,
    "model.critic_head_hidden_size": ANY,
    "model.weight_init": ANY,
    "model.sigma_type": Only(("fixed", "independent", "conditioned")),
    "model.initial_log_std": ANY,
    "model.log_std_bounds": ANY,
    "model.bound_type": Only((None, "tanh")),
    "model.randn_clip_value": ANY,
    "algo.collect.n_sample": ANY,
    "algo.collect.min_horizon": ANY,
    "algo.collect.discount_factor": ANY,
    "algo.collect.gae_lambda": ANY,
    "algo.collect.value_lambda": ANY,
    "algo.collect.reward_scaling": ANY,
    "algo.learn.batch_size": ANY,
    "algo.learn.optimizer": Only(("adam", "rmsprop")),
    "algo.learn.learning_rate": ANY,
    "algo.learn.betas": ANY,
    "algo.learn.eps": ANY,
    "algo.learn.entropy_weight": ANY,
    "algo.learn.grad_clip_value": ANY,
    "algo.learn.value_weight": ANY,
    "algo.learn.entropy_per_branch": ANY,
    "algo.learn.adv_norm": Only(("none", "minibatch", "rollout", "peak")),
    "algo.learn.value_norm": ANY,
    "algo.learn.value_norm_type": ANY,
    "algo.learn.centre_values": ANY,
    "algo.learn.ignore_done": ANY,
    "algo.learn.time_limit_is_done": ANY,
    "algo.learn.critic_learning_rate": Only((None,), "the critic has its own optimiser"),
    "algo.learn.critic_warmup_updates": Only((0,), "the critic warms up alone"),
    "algo.learn.critic_epoch_per_collect": ANY,
    "algo.learn.epoch_per_collect": ANY,
    "algo.learn.reused_rollouts": ANY,
    "algo.learn.max_megaflops": ANY,
    "algo.learn.clip_ratio": ANY,
    "algo.learn.value_clip": ANY,
    "algo.learn.recompute_adv": ANY,
    "algo.learn.target_kl": ANY,
    "algo.learn.baseline_weight": ANY,  # POCA's critic is never the backend's
}


def why_unsupported(policy: Policy, algo: Mapping[str, Any]) -> str | None:
    """The reason that a built-in algorithm, with these settings, cannot train the policy here."""
    if type(policy) is not Policy:  # a subclass may have changed any method
        return f"the model is {type(policy).__name__}"
    if policy.device.type != "cpu":
        return f"the device is {policy.device}"
    for key, value in _keys(policy.settings.arguments(), algo):
        rule = SUPPORTED.get(key, Only(()))
        if rule is not ANY and value not in rule.values:
            return rule.otherwise or f"the fused backend does not support {key}={value}"
    if policy.pictures and policy.settings.visual_encoder == "resnet":
        return "the model has residual blocks"
    if policy.architecture.entities or policy.architecture.goals:
        return f"the observation has {'entities' if policy.architecture.entities else 'a goal'}"
    return None


def _keys(model: Mapping[str, Any], algo: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. A schedule or an encoder counts as one value."""
    for name, value in model.items():
        yield f"model.{name}", value
    for name, section in algo.items():
        if isinstance(section, Mapping):
            yield from ((f"algo.{name}.{key}", value) for key, value in section.items())
        else:
            yield f"algo.{name}", section
