"""From a config and an env's spec to a policy, and to a controller that plays it."""

import json

from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.views import FeatureView, FrameStack, Views
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.training.backend_choice import choose_device
from rl_pipeline.training.chunks import chunked
from rl_pipeline.training.controller import Controller


def build_views(config: Config, spec: EnvSpec) -> Views:
    """What lies between the env's own observations and the policy's."""
    features = None
    frame_stack = None
    if config.env.features is not None:
        label = json.dumps(config.to_dict()["env"]["features"])
        features = FeatureView(spec, build(config.env.features, "env.features"), label)
    if config.env.frame_stack > 1:
        frame_stack = FrameStack(features.spec if features else spec, config.env.frame_stack)
    return Views(features, frame_stack)


def policy_spec(config: Config, spec: EnvSpec) -> EnvSpec:
    """What a policy sees and chooses, in an env whose own spec this is."""
    return chunked(build_views(config, spec).seen_spec(spec), config.env.horizon_steps)


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    policy = build(config.model, "model", spec=policy_spec(config, spec))
    for signal in config.signals:
        policy.add_value_head(signal)
    return policy.to(choose_device(config, policy))


def build_controller(
    config: Config, spec: EnvSpec, policy: Policy, actor: Actor | None = None
) -> Controller:
    return Controller(policy, build_views(config, spec), config.env.horizon_steps, actor)
