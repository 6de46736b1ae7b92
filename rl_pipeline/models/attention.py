"""Attention over lists of entities, whose number varies and whose order means nothing."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from rl_pipeline.config.limits import require_memory
from rl_pipeline.models.encoders import BYTES_A_WEIGHT, is_exporting, Parts

HEADS = 4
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
        self.shapes = dict(shapes)
        self.own = nn.Linear(own_size, width) if own_size else None
        own_width = width if own_size else 0
        self.embeddings = nn.ModuleList(
            nn.Linear(own_width + features, width)
            for *frames, _, features in shapes.values()
            for _ in range(math.prod(frames))
        )
        self.query_key_value = nn.Linear(width, 3 * width)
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
        # An exported model has fixed shapes. Training saves the work of the padding.
        attend = self._with_padding if is_exporting() else self._without_padding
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
        mixed = self._attend(self.query_key_value(codes), present, rows)
        codes = self.norm(self.output(mixed) + codes)
        return (codes * present).sum(dim=1) / (present.sum(dim=1) + NO_ENTITIES)

    def _without_padding(self, lists: list[Tensor], own: Tensor | None) -> Tensor:
        """The same, with the dense layers run on only the M entities that are there."""
        count = len(lists[0])
        embedded = []
        owners = []  # for each entity, whose observation it is in
        places = []  # and its number there
        counts = lists[0].new_zeros(count, dtype=torch.int64)
        for entities, layer in zip(lists, self.embeddings, strict=True):
            present = entities[:, :, -1] > 0
            owner, row = present.nonzero(as_tuple=True)
            of_own, weight = self._split(layer, own)
            of_own = of_own.expand(count, -1).index_select(0, owner)
            embedded.append(silu(torch.addmm(of_own, entities[owner, row, :-1], weight.T)))
            owners.append(owner)
            places.append((present.cumsum(dim=1) + counts[:, None] - 1)[owner, row])
            counts = counts + present.sum(dim=1)
        owner = torch.cat(owners)
        codes = self.norm(torch.cat(embedded))  # [M, width]

        rows = max(int(counts.max()), 1)
        slots = owner * rows + torch.cat(places)
        padded = codes.new_zeros(count * rows, 3 * self.width)
        padded.index_add_(0, slots, self.query_key_value(codes))
        present = torch.arange(rows, device=counts.device) < counts[:, None]
        mixed = self._attend(padded.view(count, rows, -1), present.to(codes.dtype), rows)

        codes = self.norm(self.output(mixed.flatten(0, 1).index_select(0, slots)) + codes)
        total = codes.new_zeros(count, self.width).index_add_(0, owner, codes)
        return total / (counts[:, None] + NO_ENTITIES)

    def _split(self, layer: nn.Module, own: Tensor | None) -> tuple[Tensor, Tensor]:
        """What an embedding adds to all of an agent's entities, and its weight for each one."""
        assert isinstance(layer, nn.Linear)
        if own is None:
            return layer.bias, layer.weight
        return linear(own, layer.weight[:, : self.width], layer.bias), layer.weight[:, self.width :]

    def _attend(self, joined: Tensor, present: Tensor, rows: int) -> Tensor:
        """[N, rows, width] from each row's query, key and value, [N, rows, 3 x width]."""
        width = self.width
        query, key, value = (
            joined[:, :, start : start + width]
            .reshape(-1, rows, HEADS, width // HEADS)
            .transpose(1, 2)
            for start in range(0, 3 * width, width)
        )
        # By the whole width, and not a head's, as ML-Agents' weights need. Scaling between the two
        # transposes also keeps the exporter from fusing them, which Unity would reject.
        scores = query @ (key / math.sqrt(width)).transpose(2, 3)
        scores = scores + ((1 - present) * IGNORED).reshape(-1, 1, 1, rows)
        return (scores.softmax(dim=3) @ value).transpose(1, 2).reshape(-1, rows, width)
