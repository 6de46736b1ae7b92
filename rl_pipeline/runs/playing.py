from rl_pipeline.config.schema import Config
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.building import Experiment
from rl_pipeline.training.scores import Evaluation


def score(
    config: Config, policy: Policy, trust: bool = False, is_watched: bool = False
) -> Evaluation:
    return Experiment(config, trust, is_watched=is_watched).score(policy)


def film(config: Config, policy: Policy) -> bytes | None:
    return Experiment(config).film(policy)


def record(config: Config, policy: Policy, trust: bool = False) -> tuple[Pairs, EnvSpec]:
    return Experiment(config, trust).record(policy)
