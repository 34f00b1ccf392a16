"""The `gather`, `send` and `recv` that `ixformer.distributed` lacks on CoreX 3.2.3."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from vllm.bi100_compat.guards import when_imported

if TYPE_CHECKING:
    from torch import Tensor


class Finished:
    """The handle of a collective that is already over."""

    def wait(self, timeout: object = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Any = None,
    async_op: bool = False,
    use_comm_stream: bool = False,
) -> Finished | None:
    """Fill `gather_list` on the global rank `dst` with the tensor of each rank in `group`.

    It waits for the collective even with `async_op`, so the list is right whether or not the caller waits too.
    """
    import ixformer.distributed as collectives
    import torch.distributed

    ranks = torch.distributed.get_world_size() if group is None else collectives.get_group_world_size(group)
    gathered = tensor.new_empty(ranks * tensor.numel())
    collectives.all_gather_into_tensor(gathered, tensor.contiguous().view(-1), group=group, async_op=False)
    if torch.distributed.get_rank() == dst:
        # This is checked after the collective. Raising before it would leave the other ranks waiting for this one.
        if gather_list is None or len(gather_list) != ranks:
            raise ValueError(f"gather: rank {dst} is the destination, and needs a gather_list of {ranks} tensors")
        for slot, part in zip(gather_list, gathered.view(ranks, *tensor.shape), strict=True):
            slot.copy_(part)
    return Finished() if async_op else None


def _mend(collectives: ModuleType) -> None:
    """Add to `ixformer.distributed` those of the three functions that it lacks."""
    import torch.distributed

    for name, function in {"gather": gather, "send": torch.distributed.send, "recv": torch.distributed.recv}.items():
        if not hasattr(collectives, name):
            setattr(collectives, name, function)


def install() -> None:
    when_imported("ixformer.distributed", _mend)
