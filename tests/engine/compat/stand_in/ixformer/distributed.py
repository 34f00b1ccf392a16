"""Stand-in for the vendor's collectives, over real torch.distributed."""

import torch.distributed as dist


def get_group_world_size(group):
    return len(dist.get_process_group_ranks(group))


def all_gather_into_tensor(output, input, group=None, async_op=False):
    assert input.is_contiguous()
    return dist.all_gather(list(output.view(-1, *input.shape)), input, group=group, async_op=async_op)
