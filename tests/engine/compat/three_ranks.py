"""Run by test_ixformer_distributed.py: three spawned workers that use the added collectives."""

import multiprocessing
import os
import time
from datetime import timedelta


def worker(rank):
    import vllm  # noqa: F401, I001
    import ixformer.distributed as collectives
    import pytest
    import torch
    import torch.distributed as dist

    def part(rank):
        return (torch.arange(6.0).view(2, 3) + 10 * rank).T  # not contiguous

    def gather(members, dst, **options):
        slots = [torch.zeros(3, 2) for _ in members]
        handle = collectives.gather(part(rank), slots if rank == dst else None, dst, **options)
        if rank == dst:
            torch.testing.assert_close(slots, [part(member) for member in members])
        return handle

    store = f"file://{os.environ['STORE']}"
    dist.init_process_group("gloo", store, timedelta(seconds=90), world_size=3, rank=rank)
    assert gather([0, 1, 2], dst=0) is None

    pair = dist.new_group([1, 2])
    if rank:
        gather([1, 2], dst=1, group=pair)  # within the pair, rank 1 is number 0, and rank 2 is number 1

    time.sleep(0.2 if rank == 0 else 0)  # a late rank shows a list that was filled too soon
    assert gather([0, 1, 2], dst=2, async_op=True, use_comm_stream=True).wait()

    if rank == 0:
        with pytest.raises(ValueError, match="gather_list of 3 tensors"):
            collectives.gather(part(rank), [])
        collectives.send(torch.tensor([7]), 1)
    else:
        collectives.gather(part(rank))
    if rank == 1:
        collectives.recv(received := torch.tensor([0]), 0)
        assert received.item() == 7
    dist.barrier()  # The pool ends the ranks. To destroy a gloo group can deadlock on the GIL in torch 2.1.


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        pool.map(worker, range(3), chunksize=1)
