"""Conditioners that need no network."""

import torch
from torch import Tensor, nn


class Table(nn.Module):
    """One learned row for each label, or a single row that ignores the condition."""

    def __init__(self, rows: int, outputs: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.zeros(rows, outputs))

    def forward(self, condition: Tensor) -> Tensor:
        return self.rows.expand(len(condition), -1) if len(self.rows) == 1 else self.rows.index_select(0, condition)
