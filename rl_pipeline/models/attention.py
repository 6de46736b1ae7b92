"""Attention over lists of entities, whose number varies and whose order means nothing."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from rl_pipeline.config.limits import require_memory
from rl_pipeline.models.encoders import BYTES_A_WEIGHT, Parts, is_exporting
from rl_pipeline.models.ragged_attention import HEADS, RaggedAttention

IGNORED = -1e6  # the score of padding, which softmax turns into a weight of 0
NO_ENTITIES = 1e-7  # added to their count, so that an empty list gives zeros


class EntityAttention(nn.Module):
    """One block of self-attention, and then the mean over the entities, as in ML-Agents.

    Each list comes as [N, rows, features + 1]. Its last column is 1 for an entity, and 0 for
    padding. Each frame of a stack counts as a list of its own.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], own_size: int, width: int) -> None:
        """`own_size` is the width of the agent's other observations, which every entity is told."""
        super().__init__()
        require_memory(
            BYTES_A_WEIGHT * 6 * width**2, "Attention that wide", "Lower model.attention_size."
        )
        self.width = width
        self._scale = 1 / math.sqrt(width)  # not a head's width, as ML-Agents' weights need
        self.shapes = dict(shapes)
        self.own = nn.Linear(own_size, width) if own_size else None
        own_width = width if own_size else 0
        self.embeddings = nn.ModuleList(
            nn.Linear(own_width + features, width)
            for *frames, _, features in shapes.values()
            for _ in range(math.prod(frames))
        )
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Small weights (Huang et al., 2020), so that it starts as a plain mean and learns fast."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=math.sqrt(0.125 / self.width))
                nn.init.zeros_(layer.bias)

    def forward(self, parts: Parts, own: Tensor | None) -> Tensor:
        """[N, width]. `own` is [N, own_size]."""
        lists: list[Tensor] = []
        for name, shape in self.shapes.items():
            lists += parts[name].unbind(dim=1) if len(shape) > 2 else [parts[name]]
        if self.own is not None:
            own = silu(self.own(own))
        is_compiled = lists[0].is_cpu and not is_exporting()
        attend = self._without_padding if is_compiled else self._with_padding
        return attend(lists, own)

    def _with_padding(self, lists: list[Tensor], own: Tensor | None) -> Tensor:
        """The definition, in only those operators that ML-Agents' own exports have."""
        rows = sum(shape[-2] * math.prod(shape[:-2]) for shape in self.shapes.values())
        embedded = []
        for entities, layer in zip(lists, self.embeddings, strict=True):
            of_own, weight = self._split(layer, own)
            of_own = of_own.reshape(-1, 1, self.width)
            embedded.append(silu(linear(entities[:, :, :-1], weight) + of_own))
        present = torch.cat([entities[:, :, -1:] for entities in lists], dim=1)  # [N, rows, 1]
        codes = self.norm(torch.cat(embedded, dim=1))
        mixed = self._attend(codes, present, rows)
        codes = self.norm(self.output(mixed) + codes)
        return (codes * present).sum(dim=1) / (present.sum(dim=1) + NO_ENTITIES)

    def _without_padding(self, lists: list[Tensor], own: Tensor | None) -> Tensor:
        """The same, on only the M entities that are there."""
        count = len(lists[0])
        embedded = []
        owners = []  # for each entity, whose observation it is in
        for entities, layer in zip(lists, self.embeddings, strict=True):
            owner, row = entities[:, :, -1].nonzero(as_tuple=True)
            of_own, weight = self._split(layer, own)
            of_own = of_own.expand(count, -1).index_select(0, owner)
            embedded.append(silu(torch.addmm(of_own, entities[owner, row, :-1], weight.T)))
            owners.append(owner)
        owner, order = torch.cat(owners).sort(stable=True)
        codes = embedded[0] if len(lists) == 1 else torch.cat(embedded).index_select(0, order)
        codes = self.norm(codes)  # [M, width]
        lengths = owner.bincount(minlength=count)
        projected = (self.query(codes), self.key(codes), self.value(codes))
        mixed = RaggedAttention.apply(*projected, lengths, self._scale)  # type: ignore[no-untyped-call]
        codes = self.norm(self.output(mixed) + codes)
        total = codes.new_zeros(count, self.width).index_add_(0, owner, codes)
        return total / (lengths[:, None] + NO_ENTITIES)

    def _split(self, layer: nn.Module, own: Tensor | None) -> tuple[Tensor, Tensor]:
        """What an embedding adds to all of an agent's entities, and its weight for each one."""
        assert isinstance(layer, nn.Linear)
        if own is None:
            return layer.bias, layer.weight
        return linear(own, layer.weight[:, : self.width], layer.bias), layer.weight[:, self.width :]

    def _attend(self, codes: Tensor, present: Tensor, rows: int) -> Tensor:
        """[N, rows, width], as `codes` is."""
        width = self.width
        query, key, value = (
            layer(codes).reshape(-1, rows, HEADS, width // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # Scaling between its two transposes keeps the exporter from fusing them into one that
        # Unity would reject.
        scores = query @ (key * self._scale).transpose(2, 3)
        scores = scores + ((1 - present) * IGNORED).reshape(-1, 1, 1, rows)
        return (scores.softmax(dim=3) @ value).transpose(1, 2).reshape(-1, rows, width)
