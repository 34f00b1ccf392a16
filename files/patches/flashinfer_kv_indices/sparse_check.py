"""Prove on the node that the patched `plan()` gives the right indices, with PyTorch and with Triton."""

import itertools
import os
from unittest import mock

import torch
from flashinfer import sparse

from . import sparse_indices, sparse_patch
from .bi100_verdicts import Judge, Verdict, WrongResult, emit

HEADS, ROWS = 3, 4
# Empty blocks, and blocks on both sides of the kernel's tile.
SIZES = (1, 0, 127, 128, 129, 700, 5)


def reference(mask: torch.Tensor, sizes: torch.Tensor) -> tuple[list[int], list[int]]:
    """`indptr` and `indices` in plain Python."""
    tokens = itertools.count()
    indptr = [0]
    indices: list[int] = []
    for head_mask, head_sizes in zip(mask.tolist(), sizes.tolist(), strict=True):
        blocks = [list(itertools.islice(tokens, size)) for size in head_sizes]
        for row in head_mask:
            indices += itertools.chain.from_iterable(itertools.compress(blocks, row))
            indptr.append(len(indices))
    return indptr, indices


def attempt(write: sparse_indices.Writer, device: torch.device) -> str:
    random = torch.Generator().manual_seed(0)
    sizes = torch.tensor([SIZES[head:] + SIZES[:head] for head in range(HEADS)], dtype=torch.int32)
    row_sizes = torch.ones(HEADS, ROWS, dtype=torch.int32, device=device)
    workspace = torch.empty(1, dtype=torch.uint8, device=device)
    wrapper = sparse.VariableBlockSparseAttentionWrapper(workspace, backend="fa2")
    for density in (0.3, 1.0, 0.7, 0.0):
        mask = torch.rand(HEADS, ROWS, len(SIZES), generator=random) < density
        with (
            sparse_patch.flashinfer_patch_enabled(),
            mock.patch.object(sparse_patch, "write", wraps=write) as writer,
            # The attention kernel isn't patched, and compiling it takes nvcc and minutes.
            mock.patch.object(sparse, "get_batch_prefill_module"),
        ):
            wrapper.plan(mask.to(device), row_sizes, sizes.to(device), HEADS, HEADS, 128)
        emit("run")
        if mask.any() and not writer.called:
            raise WrongResult("plan() did not reach the patch")
        if (wrapper._paged_kv_indptr_buf.tolist(), wrapper._paged_kv_indices_buf.tolist()) != reference(mask, sizes):
            raise WrongResult(f"plan() gave wrong indices for a mask of density {density}")
    return "plan() gave the reference's indices"


def main() -> None:
    os.environ.pop("SVG_DISABLE_FLASHINFER_PATCH", None)  # prove the patch also where it is off for now
    judge = Judge()
    device = judge.device

    def try_writer(family: str, write: sparse_indices.Writer, skip: Verdict | None = None) -> Verdict:
        fingerprint = sparse_patch.fingerprint(family, device)
        return judge.judge(f"kv_indices_{family}", family, fingerprint, lambda: attempt(write, device), skip)

    fallback = try_writer("torch", sparse_indices.write_with_torch)
    if fallback.name != "ok":
        emit("done", passed=False, path="fallback", reason=f"PyTorch: {fallback}")
        return
    skip = None
    if obstacle := sparse_patch.triton_obstacle(device):
        skip = Verdict("unavailable", obstacle)
    elif judge.request.get("budget", 1) <= 0:
        skip = Verdict("not_tried", "no time was left for it")
    triton = try_writer("triton", sparse_indices.write_with_triton, skip)
    path = "triton" if triton.name == "ok" else "fallback"
    emit("done", passed=triton.name != "wrong", path=path, reason=f"Triton: {triton}")


if __name__ == "__main__":
    main()
