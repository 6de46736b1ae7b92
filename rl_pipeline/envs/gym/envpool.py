"""EnvPool's envs, for `env.manager=envpool`."""

from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rl_pipeline.config.errors import UserError, missing_extra, suggest


class Pool(VectorEnv[Any, Any, Any]):
    """An EnvPool that can be seeded. A pool takes its seed when it is made, so it is made anew.

    It does not draw: where there is no OpenGL, its MuJoCo envs would end the whole process.
    """

    def __init__(self, task: str, num_envs: int, **arguments: Any) -> None:
        try:
            import envpool
        except ImportError:
            raise missing_extra("env.manager=envpool", "envpool") from None
        if task not in envpool.list_all_envs():
            advice = suggest(task, envpool.list_all_envs())
            raise UserError(f"env.env_id: EnvPool has no env {task}. {advice}")
        if ours := arguments.keys() & {"seed", "batch_size"}:
            raise UserError(f"env.kwargs.{min(ours)} is for the trainer to set. Leave it out.")
        self._make = partial(envpool.make_gymnasium, task, num_envs=num_envs, **arguments)
        self._pool = self._make(seed=0)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = num_envs
        self.single_observation_space = self._pool.observation_space
        self.single_action_space = self._pool.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._make(seed=seed >> 1)  # each copy adds its number, within an int32
        return self._pool.reset(options=options)

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def close_extras(self, **arguments: Any) -> None:
        self._pool.close()
