"""Compile our kernels as their launchers call them, with Triton 2.3.1 and no GPU, and print their shared memory."""

import inspect
import json
from unittest import mock

import torch
import triton
from triton.compiler import ASTSource, AttrsDescriptor
from triton.compiler.backends.cuda import CUDABackend
from vllm.bi100_prefill.catalog import candidates
from vllm.bi100_prefill.kernels import decode_split, paged, paged_triton
from vllm.bi100_prefill.synthetic import Geometry, make_batch, make_step

CAPABILITY = 80  # for 70, stock Triton 2.3.1 compiles neither this kernel nor the release's
shared = {}


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, num_warps=4, num_stages=3, **constants):
        kernel, backend = self.kernel, CUDABackend(("cuda", CAPABILITY))
        values = list(inspect.signature(kernel.fn).bind(*arguments, **constants).arguments.values())
        source = ASTSource(
            kernel,
            {index: kernel._type_of(kernel._key_of(value)) for index, value in enumerate(arguments)},
            dict(list(enumerate(values))[len(arguments) :]),
            AttrsDescriptor(tuple(i for i, value in enumerate(arguments) if torch.is_tensor(value)), (), (), ()),
        )
        options = backend.parse_options({"num_warps": num_warps, "num_stages": num_stages})
        stages, metadata = {}, source.metadata()
        backend.add_stages(stages, options)
        code = source.make_ir(options)
        for stage in stages.values():
            code = stage(code, metadata)
        assert code.startswith(b"\x7fELF")
        shared[f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.__name__}"] = metadata["shared"]


assert triton.__version__ == "2.3.1"
geometry = Geometry(4, 1, 256, torch.float16, 16)
(first,) = (kernel for kernel in candidates(geometry) if kernel.name == "triton_paged")
paged.PACKING_ROWS = 1
with mock.patch.multiple(paged_triton, **{n: Compiler(vars(paged_triton)[n]) for n in ("pack", "attend", "combine")}):
    first.run(make_batch(geometry, [(2, 300)], torch.device("cpu")))
with mock.patch.multiple(decode_split, **{n: Compiler(vars(decode_split)[n]) for n in ("attend", "combine")}):
    decode_split.run(make_step(geometry, [(1, 300)], torch.device("cpu")))
print(json.dumps(shared))
