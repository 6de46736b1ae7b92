"""Whether a run can take the fused path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rl_pipeline.algos.a2c import A2C
from rl_pipeline.algos.learner import Algorithm
from rl_pipeline.algos.ppo import PPO
from rl_pipeline.config.schema import Config
from rl_pipeline.models.policy import Actor, Policy


class LearnerPath(NamedTuple):
    name: str
    reason: str
    actor: Actor
    algorithm: Algorithm


@contextmanager
def fastest_path(
    config: Config, policy: Policy, algorithm: Any, threads: int
) -> Iterator[LearnerPath]:
    if reason := obstacle(config, policy, type(algorithm)):
        yield LearnerPath("autograd", reason, policy, algorithm)
        return
    from rl_pipeline.backends.fused.backend import fuse  # which loads BLAS and the compiled code

    with fuse(algorithm, threads) as fused:
        yield LearnerPath("fused", "an MLP on the CPU", fused.network, fused)


def obstacle(config: Config, policy: Policy, algorithm_class: Any) -> str | None:
    """A subclass may have changed any method, so only the very classes will do."""
    if config.learner == "autograd":
        return "learner=autograd"
    if algorithm_class not in (PPO, A2C):
        return f"the algorithm is {getattr(algorithm_class, '__name__', algorithm_class)}"
    if type(policy) is not Policy:
        return f"the model is {type(policy).__name__}"
    model, learn = policy.settings, config.algo.arguments().get("learn", {})
    has_bytes = any(part.dtype == "uint8" for part in policy.spec.observations.values())
    found = {
        f"the device is {policy.device}": policy.device.type != "cpu",
        "the model has its own encoder": model.encoder is not None,
        "the model has convolutions": bool(model.kernel_size),
        "the model has a memory": model.memory_size > 0,
        "the observation has images": has_bytes or bool(policy.inputs.ranged),
        "the critic has its own optimiser": learn.get("critic_learning_rate") is not None,
        "the critic warms up alone": bool(learn.get("critic_warmup_updates")),
    }
    return next((reason for reason, applies in found.items() if applies), None)
