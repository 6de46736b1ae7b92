"""Naming a run's policies as their behaviours appear, and keeping its config in step."""

from collections.abc import Collection, Sequence
from itertools import chain, count

from rl_pipeline.config.env_schema import UnitySettings
from rl_pipeline.config.nested import differing, flatten, merge, nest_all
from rl_pipeline.config.policies import entry_for, name_for
from rl_pipeline.config.schema import Config
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.checkpoint import DEFAULT_POLICY, Checkpoint, PolicyState


class PolicyNames:
    """A run's config, in which each policy that has been built is recorded.

    An only policy needs no entry in `policies`. It is given one if another behaviour appears.
    """

    def __init__(self, config: Config) -> None:
        self._given = config
        self._config = config
        self._only: tuple[str, Config] | None = None  # its role and its own config

    def all_configs(self) -> list[Config]:
        """The run's own, which any unlisted behaviour gets, and each listed policy's."""
        return [self._given, *map(self._given.of_policy, self._given.policies)]

    def in_order(self, roles: Collection[str], order_met: Sequence[str]) -> list[str]:
        return sorted(roles, key=[*self._given.listed_behaviors, *order_met].index)

    def saved_by_role(self, saved: Checkpoint, present: Sequence[str]) -> dict[str, PolicyState]:
        if not self._given.policies:
            return {present[0]: saved.policy}
        return {
            self._given.policies[name]["behavior"]: each for name, each in saved.policies.items()
        }

    def config_for(self, role: str, is_alone: bool) -> tuple[str, Config]:
        """The name and the config of the policy that is about to be built for a role."""
        if is_alone and self._needs_no_entry(role):
            return name_for(role) if role else DEFAULT_POLICY, self._naming_the_behavior(role)
        if self._only is not None:
            first_role, first_config = self._only
            self._only = None
            self._config = self._given
            self.note(first_role, first_config, is_alone=False)
        name = self._name_of(role)
        return name, self._config.of_policy(name)

    def note(self, role: str, built: Config, is_alone: bool) -> Config:
        """Returns the run's config. `built` has the model keys that its starting weights decide."""
        if is_alone and self._needs_no_entry(role):
            self._only = (role, built)
            return built
        name = self._name_of(role)
        asked, used = (
            flatten(each.to_dict()["model"]) for each in (self._config.of_policy(name), built)
        )
        if changed := {key: used[key] for key in differing([asked, used])}:
            self._change({"policies": {name: {"model": nest_all(changed)}}})
        return self._config

    def _naming_the_behavior(self, role: str) -> Config:
        """A scene that is started again may not show its behaviours in the same order."""
        is_open = isinstance(self._given.env, UnitySettings) or self._given.policies
        return self._given.of_behavior(role) if is_open else self._given

    def _needs_no_entry(self, role: str) -> bool:
        """Of an only policy: `policies` is empty, or is there only in case others appear."""
        policies = self._given.policies
        listed = self._given.listed_behaviors
        return not policies or (len(listed) < len(policies) and listed in ([], [role]))

    def _name_of(self, role: str) -> str:
        """It is entered in `policies` if it is not there yet."""
        policies = self._config.policies
        for name, own in policies.items():
            if own["behavior"] == role:
                return name
        taken = {name.casefold() for name in policies}
        names = chain([name_for(role)], (f"{name_for(role)}_{number}" for number in count(2)))
        name = next(each for each in names if each.casefold() not in taken)
        shared = policies.get(entry_for(policies, role) or "", {})
        self._change({"policies": {name: shared | {"behavior": role}}})
        return name

    def _change(self, changes: dict[str, object]) -> None:
        self._config = validate(merge(self._config.to_dict(), changes))
