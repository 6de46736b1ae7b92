"""Recording a policy's play as demonstrations."""

from collections.abc import Iterable

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Actions, EnvSpec, Step, select
from rl_pipeline.training.controller import Controller

NOT_STARTED = -1


def record(
    turns: Iterable[tuple[Step, Actions]],
    controller: Controller,
    spec: EnvSpec,
    episodes: int,
    max_steps: int,
) -> Pairs:
    """The first episodes to start, since the first to end would be the shortest.

    Observations are after the features and before any frame stack.
    """
    episode_of = AgentTable(np.int64, fill=NOT_STARTED)
    lengths = np.zeros(episodes, np.int64)
    is_over = np.zeros(episodes, np.bool_)
    pieces = []
    owners = []
    started = 0
    idle_steps = 0
    for step, actions in turns:
        for gone in step.gone():
            ended = episode_of[gone]
            is_over[ended[(ended != NOT_STARTED) & (ended < episodes)]] = True
            episode_of.clear(gone)
        agents = step.decisions.agents
        mask = step.decisions.mask
        new = agents[episode_of[agents] == NOT_STARTED]
        episode_of[new] = started + np.arange(len(new))
        started = started + len(new)

        rows = np.flatnonzero(episode_of[agents] < episodes)
        rows = rows[~is_over[episode_of[agents[rows]]]]
        owners.append(episode_of[agents[rows]])
        lengths[owners[-1]] += 1
        is_over |= lengths >= max_steps
        allowed = np.ones((len(agents), sum(spec.action.branches)), bool) if mask is None else mask
        chosen = Actions(actions.continuous[rows], actions.discrete[rows])
        seen = select(controller.latest_frame, rows)
        pieces.append(Pairs(seen, chosen, allowed[rows], lengths[:0], np.zeros(len(rows), bool)))
        idle_steps = 0 if len(rows) else idle_steps + 1
        if is_over.all() or idle_steps > max_steps:
            break

    if not lengths.any():
        raise UserError("No agent asked for a decision, so there is nothing to record.")
    pairs = Pairs.joined(pieces)
    order = np.argsort(np.concatenate(owners), kind="stable")
    actions = Actions(pairs.actions.continuous[order], pairs.actions.discrete[order])
    seen = select(pairs.observations, order)
    lengths = lengths[lengths > 0]
    return Pairs(seen, actions, pairs.mask[order], lengths, pairs.is_blank)
