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
    reason = "learner=autograd" if config.learner == "autograd" else obstacle(policy, algorithm)
    if reason:
        yield LearnerPath("autograd", reason, policy, algorithm)
        return
    from rl_pipeline.fused.learner import fuse  # which loads BLAS and the compiled code

    with fuse(algorithm, threads) as fused:
        yield LearnerPath("fused", "an MLP on the CPU", fused.network, fused)


def obstacle(policy: Policy, algorithm: Any) -> str | None:
    """A subclass may have changed any method, so only the very classes will do."""
    if type(algorithm) not in (PPO, A2C):
        return f"the algorithm is {type(algorithm).__name__}"
    if type(policy) is not Policy:
        return f"the model is {type(policy).__name__}"
    model, learn = policy.settings, algorithm.learn
    found = {
        f"the device is {policy.device}": policy.device.type != "cpu",
        "the model has its own encoder": model.encoder is not None,
        "the model has convolutions": bool(model.kernel_size),
        "the model has a memory": model.memory_size > 0,
        "the observation has images": bool(policy.inputs.images),
        "the critic has its own optimiser": learn.critic_learning_rate is not None,
        "the critic warms up alone": learn.critic_warmup_updates > 0,
    }
    return next((reason for reason, applies in found.items() if applies), None)
