"""From a config and an env's spec to a policy, and to a controller that plays it."""

import inspect
import json

from rl_pipeline.config.base import Target
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build, locate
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
    policy = build(_as_its_class_takes(config.model), "model", spec=policy_spec(config, spec))
    return policy.to(choose_device(config, policy))


def _as_its_class_takes(model: Target) -> Target:
    """env=unity adds `vis_encode_type` to any model, even to a user's class with no use for it."""
    parameters = inspect.signature(locate(model.target, "model")).parameters.values()
    if any(each.name == "vis_encode_type" or each.kind is each.VAR_KEYWORD for each in parameters):
        return model
    return Target.model_validate(model.model_dump(by_alias=True, exclude={"vis_encode_type"}))


def build_controller(
    config: Config, spec: EnvSpec, policy: Policy, actor: Actor | None = None
) -> Controller:
    return Controller(policy, build_views(config, spec), config.env.horizon_steps, actor)
