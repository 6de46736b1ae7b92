"""The Unity Editors that a sweep's jobs train in, each held until the sweep ends."""

from contextlib import ExitStack, closing

from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.validation import validate
from rl_pipeline.runs import terminal
from rl_pipeline.sweeps.plan import Plan


class Editors:
    """A relay for each Editor port that a plan's jobs name."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._relay_ports: dict[int, int] = {}  # by the Editor's port
        self._relays = ExitStack()

    def variables_for(self, index: int) -> dict[str, str]:
        """The environment variables that lead a job to its Editor, if it trains in one."""
        try:
            env = validate(self._plan.jobs[index].config).env
        except UserError:  # a search's bad draw: the job reports it, and the search goes on
            return {}
        if not (isinstance(env, PlayerSettings) and env.in_editor):
            return {}
        # Imported only now, since other sweeps have no use for gRPC.
        from rl_pipeline.envs.unity.relay import Relay
        from rl_pipeline.envs.unity.relay_link import RELAY_VARIABLE

        if env.editor_port not in self._relay_ports:
            relay = self._relays.enter_context(closing(Relay(env.editor_port, terminal.say)))
            self._relay_ports[env.editor_port] = relay.port
        return {RELAY_VARIABLE: str(self._relay_ports[env.editor_port])}

    def close(self) -> None:
        """Tells each Editor to stop."""
        self._relays.close()
