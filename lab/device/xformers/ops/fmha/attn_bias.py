"""The masks that vLLM builds for a decoder's dense prefill."""

from dataclasses import dataclass, replace

import torch


class AttentionBias:
    def materialize(self) -> torch.Tensor:
        """Return what to add to the scores."""
        raise NotImplementedError(f"the stand-in for xformers has no {type(self).__name__}")


class BlockDiagonalMask(AttentionBias):
    """For encoders, which the lab doesn't serve."""


@dataclass
class BlockDiagonalCausalMask(AttentionBias):
    lengths: list[int]
    window: int | None = None

    @classmethod
    def from_seqlens(cls, lengths: list[int]) -> "BlockDiagonalCausalMask":
        return cls(lengths)

    def make_local_attention(self, window: int) -> "BlockDiagonalCausalMask":
        return replace(self, window=window)

    def materialize(self) -> torch.Tensor:
        visible = []
        for length in self.lengths:
            window = self.window or length
            visible.append(torch.ones(length, length).tril().triu(1 - window))
        return torch.block_diag(*visible).log()  # 0 where a key is visible, and else minus infinity


@dataclass
class LowerTriangularMaskWithTensorBias(AttentionBias):
    bias: torch.Tensor

    def materialize(self) -> torch.Tensor:
        bias = self.bias[0].flatten(0, -3).float()
        return bias + torch.ones_like(bias).tril().log()
