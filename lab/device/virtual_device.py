"""Lets vLLM 0.6.3 run its GPU worker without its compiled extensions, on a CPU or on a CUDA card.

Each function below adjusts one module as it is imported; a vLLM plugin would load too late.
Nothing is imported early, so a process that doesn't use vLLM pays nothing.
"""

import atexit
import functools
import gc
import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

DEVICE = os.environ.get("BI100_LAB_DEVICE", "cpu")
CARDS = 8
SEQUENCES_IN_CACHE = 8

Adjustment = Callable[[Any], None]
Importer = Callable[[Any, Adjustment], None]  # takes a module, and the function that runs its code
_IMPORTERS: dict[str, Importer] = {}
_HOSTS: dict[int, str] = {}  # by port, the loopback address that the command line names


class _Finder:
    """An import finder that hands each module in `_IMPORTERS` to its function there."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if "BI100_LAB_NODE" in os.environ and sys._getframe(1).f_globals["__name__"] == "__main__":
            _own_before_patching(name)
        spec = PathFinder.find_spec(name, path) if name in _IMPORTERS else None
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module
        loader.exec_module = lambda module: _IMPORTERS[name](module, execute)
        return spec


def _own_before_patching(package: str) -> None:
    """Give the node its own copy of a shared package that the collection is about to patch.

    `_Finder` calls this only when a main program calls `find_spec` directly. That is how the collection locates a
    package, while an ordinary import calls it from importlib.
    """
    from pathlib import Path

    import own_packages

    own_packages.take(package, Path(__file__).parent, sys.path)


def _show_corex_to_a_script() -> None:
    """Link the node's install at /usr/local/corex, where a user's patch script expects it.

    This acts only in the first process of the throwaway copy of the machine in which capture.yml runs such a script.
    """
    node = os.environ.get("BI100_LAB_NODE")
    in_a_capture = "BI100_LAYERS" in os.environ and os.getpid() == 1
    if node and in_a_capture and not os.path.lexists("/usr/local/corex"):
        for name in ("corex", "corex-3.2.3"):
            os.symlink(f"{node}/usr/local/{name}", f"/usr/local/{name}")


def install() -> None:
    """Turn the virtual device on in this process."""
    _show_corex_to_a_script()
    sys.meta_path.insert(0, _Finder)
    gc.set_threshold(100_000)  # importing vLLM makes a million objects that all stay
    atexit.register(gc.freeze)  # and collecting them at the end takes a second


def _instead(name: str) -> Callable[[Importer], Importer]:
    """Register a function that imports the module `name`. It is given the module, and a function that runs its code."""
    return lambda importer: _IMPORTERS.setdefault(name, importer)


def _after(name: str) -> Callable[[Adjustment], Importer]:
    """Register a function that adjusts the module `name` once its code has run."""

    def register(adjust: Adjustment) -> Importer:
        @_instead(name)
        def importer(module: Any, execute: Adjustment) -> None:
            execute(module)
            adjust(module)

        return importer

    return register


@_after("socket")
def _stay_on_loopback(socket: Any) -> None:
    """Make a socket that would listen on every interface bind to a loopback --host, or else to 127.0.0.1.

    vLLM binds every interface, whatever --host says.
    """
    if os.environ.get("BI100_LAB_POD"):  # it has a network of its own, and is reached by its address
        return
    bind = socket.socket.bind

    def bind_loopback(self: Any, address: Any) -> None:
        if self.family == socket.AF_INET and address[0] in ("", "0.0.0.0"):
            port = address[1]
            address = (_HOSTS.get(port, "127.0.0.1"), port)
        bind(self, address)

    socket.socket.bind = bind_loopback


@_after("vllm.entrypoints.openai.cli_args")
def _note_the_host(cli_args: Any) -> None:
    """Remember a loopback --host from the command line, for `_stay_on_loopback`."""
    parse = cli_args.FlexibleArgumentParser.parse_args

    def parse_args(*arguments: Any, **options: Any) -> Any:
        parsed = parse(*arguments, **options)
        if re.fullmatch(r"127(\.\d+){3}", getattr(parsed, "host", None) or ""):
            _HOSTS[parsed.port] = parsed.host
        return parsed

    cli_args.FlexibleArgumentParser.parse_args = parse_args


@_after("torch")
def _fill_in_torch_2_1(torch: Any) -> None:
    """Give torch 2.1 a `register_fake` that does nothing.

    vLLM 0.6.3 was released for torch 2.4, and registers shapes for operators that the lab never calls.
    """
    if not hasattr(torch.library, "register_fake"):
        torch.library.register_fake = lambda name: lambda function: function


@_instead("vllm.worker.model_runner")
def _import_without_dynamo(model_runner: Any, execute: Adjustment) -> None:
    """Import the module with a stand-in for torch's compiler, which the lab never runs and which is slow to import.

    The module only sets two of the compiler's limits.
    """
    import torch

    vars(torch)["_dynamo"] = SimpleNamespace(config=SimpleNamespace())
    try:
        execute(model_runner)
    finally:
        del vars(torch)["_dynamo"]
        if "torch._dynamo" in sys.modules:
            vars(torch)["_dynamo"] = sys.modules["torch._dynamo"]


@_instead("torch._meta_registrations")
def _infer_no_shapes(registrations: Any, execute: Adjustment) -> None:
    """Skip this module on a CPU. It only serves torch's compiler, and is a third of torch's import."""
    core = sys.modules["torch._C"]
    if DEVICE != "cpu":
        execute(registrations)
    # The skipped module would cause this call as a side effect, so make it here.
    elif hasattr(core, "_set_generator_metaclass"):
        from torch._opaque_base import OpaqueBaseMeta

        core._set_generator_metaclass(OpaqueBaseMeta)


@_instead("vllm.connections")
def _import_without_aiohttp(connections: Any, execute: Adjustment) -> None:
    """Import the module without loading aiohttp.

    Until an image is fetched, it wants only one name, for an annotation.
    """
    import aiohttp

    if "ClientSession" in vars(aiohttp):
        execute(connections)
    else:
        vars(aiohttp)["ClientSession"] = object
        execute(connections)
        del aiohttp.ClientSession


@_instead("aiohttp")
@_instead("openai")
@_instead("outlines")
@_instead("openai.types")
@_instead("torch.export")
def _import_on_first_use(package: Any, execute: Adjustment) -> None:
    """Put off a package's own code until one of its names is used.

    The server wants only a few submodules of these packages, which would import 700 others.
    """

    def look_up(name: str) -> Any:
        if name.startswith("__") or PathFinder.find_spec(name, package.__path__):
            raise AttributeError(name)
        del package.__getattr__
        execute(package)
        return getattr(package, name)

    package.__getattr__ = look_up


@_after("triton.runtime.cache")
def _restore_cache_folders(cache: Any) -> None:
    """Give a newer Triton back the functions for its default folders, which vLLM 0.6.3 imports."""
    for kind in ("cache", "dump", "override"):
        vars(cache).setdefault(f"default_{kind}_dir", functools.partial(os.path.expanduser, f"~/.triton/{kind}"))


@_after("triton.runtime.interpreter")
def _interpret_quickly(interpreter: Any) -> None:
    import quick_interpreter

    quick_interpreter.adjust(interpreter)


@_after("vllm.triton_utils.libentry")
def _launch_kernels_plainly(libentry: Any) -> None:
    """Replace vLLM's decorator that caches compiled kernels with one that does nothing."""
    libentry.libentry = lambda: lambda kernel: kernel


@_instead("vllm")
def _hide_compiled_extensions(vllm: Any, execute: Adjustment) -> None:
    """Make vLLM's compiled extensions fail to import. A tree from a node may have them, built for another torch."""
    hidden: Any = dict.fromkeys(("vllm._C", "vllm._core_C", "vllm._moe_C"))
    sys.modules.update(hidden)
    execute(vllm)


@_instead("vllm.platforms.cuda")
def _be_cuda_without_nvml(cuda: Any, execute: Adjustment) -> None:
    """Import vLLM's CUDA platform, with an empty module in place of NVML's bindings if they are missing.

    The vendor's build takes every machine for a CUDA one, and imports the bindings without using them.
    """
    if "pynvml" not in sys.modules and not PathFinder.find_spec("pynvml"):
        sys.modules["pynvml"] = ModuleType("pynvml")
        sys.modules["pynvml"].__file__ = ""
    execute(cuda)
    if DEVICE == "cpu":
        cuda.device_id_to_physical_device_id = lambda device_id: device_id


@_after("vllm._custom_ops")
def _stand_in_for_compiled_operators(ops: Any) -> None:
    """Give the release our stand-ins for its compiled operators.

    The vendor's build gets none. It calls ixformer, and must fail where that lacks a name.
    """
    if not hasattr(ops, "ixf_F"):
        import release_operators

        vars(ops).update({name: getattr(release_operators, name) for name in release_operators.__all__})


@_after("vllm.model_executor.custom_op")
def _use_pytorch_layers_in_the_release(custom_op: Any) -> None:
    """Make the release's layers run their PyTorch code in place of their compiled operators."""
    from vllm import _custom_ops

    if not hasattr(_custom_ops, "ixf_F"):
        custom_op.CustomOp.dispatch_forward = lambda self: self.forward_native


@_after("vllm.model_executor.models.registry")
def _inspect_models_in_process(registry: Any) -> None:
    """Have vLLM inspect a model's class in this process.

    A child would import everything again, and double the start.
    """
    registry._run_in_subprocess = lambda function: function()


@_after("vllm.model_executor.models.mamba_cache")
def _keep_recurrent_state_on_the_device(mamba_cache: Any) -> None:
    """Make this module create its tensors on the CPU, if that is the device.

    It asks for "cuda" by name, and so do sites' copies of it.
    """
    import torch

    class Torch:
        def __getattr__(self, name: str) -> Any:
            member = getattr(torch, name)
            if name not in ("empty", "zeros", "tensor", "as_tensor"):
                return member
            return lambda *arguments, **options: member(*arguments, **options | {"device": "cpu"})

    if DEVICE == "cpu":
        mamba_cache.torch = Torch()


@_after("vllm.config")
def _select_the_gpu_executor(config: Any) -> None:
    """Name the CPU "cpu:0", so that vLLM runs its GPU worker there.

    Only the exact name "cpu" selects vLLM's CPU backend, which has no paged prefill.
    """
    initialise = config.DeviceConfig.__init__
    name = "cpu:0" if DEVICE == "cpu" else DEVICE
    config.DeviceConfig.__init__ = lambda self, device="auto": initialise(self, name)
    # Skip vLLM's check that the machine has the memory for --swap-space. The lab's worker uses little of it, and a
    # user's command may ask for more than a small machine has.
    config.CacheConfig.verify_with_parallel_config = lambda self, parallel_config: None


@_after("vllm.utils")
def _describe_the_device(utils: Any) -> None:
    """Answer vLLM's questions about the cards, without asking CUDA."""
    utils.DeviceMemoryProfiler.current_memory_usage = lambda self: 0
    utils.supports_custom_op = lambda: False  # as on the vendor's torch 2.1
    if DEVICE == "cpu":
        utils.is_pin_memory_available = lambda: False
        utils.cuda_device_count_stateless = lambda: CARDS


@_after("vllm.distributed.parallel_state")
def _communicate_over_gloo(state: Any) -> None:
    """Make the ranks talk through Gloo, by the code that they would run on cards."""

    class OnCard(state.torch.Tensor):
        """A CPU tensor that claims not to be one.

        vLLM reduces a CPU tensor with Intel's extension. This makes it take the branch that it takes on a card.
        """

        is_cpu = False
        __torch_function__ = state.torch._C._disabled_torch_function_impl

    reduce = state.GroupCoordinator._all_reduce_in_place
    state.GroupCoordinator._all_reduce_in_place = lambda self, tensor: reduce(self, tensor.as_subclass(OnCard))
    initialise = state.GroupCoordinator.__init__
    gloo = {"torch_distributed_backend": "gloo", "use_pynccl": False, "use_custom_allreduce": False}
    state.GroupCoordinator.__init__ = lambda self, **options: initialise(self, **options | gloo)


@_after("vllm.worker.worker")
def _run_the_worker_on_gloo(worker: Any) -> None:
    """Make the worker join its ranks through Gloo, and size its cache without measuring a card's memory."""
    import tempfile
    from unittest import mock

    import torch

    def init_device(self: Any) -> None:
        self.device = torch.device("cpu" if DEVICE == "cpu" else f"cuda:{self.local_rank}")
        if DEVICE != "cpu":
            torch.cuda.set_device(self.device)
        size = self.parallel_config.world_size
        # The ranks meet in a file, because a TCP store would listen on every interface.
        meeting = os.path.join(tempfile.gettempdir(), os.environ.get("VLLM_INSTANCE_ID", ""))
        store = torch.distributed.FileStore(meeting, size) if size > 1 else torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=self.rank, world_size=size)
        worker.init_worker_distributed_environment(self.parallel_config, self.rank, "unused://", self.local_rank)
        worker.set_random_seed(self.model_config.seed)

    def text_only(registry: Any, model_config: Any, tokens: int, *_: Any, **__: Any) -> tuple[Any, None]:
        return sys.modules["vllm.sequence"].SequenceData.from_seqs([0] * tokens), None

    def determine_num_available_blocks(self: Any) -> tuple[int, int]:
        # vLLM's trial run at start-up measures no memory here, so it can do without a dummy image. That may need more
        # tokens than the lab's small chunks have.
        no_images = mock.patch("vllm.inputs.registry.InputRegistry.dummy_data_for_profiling", text_only)
        with mock.patch("torch.cuda.synchronize"), no_images:
            self.model_runner.profile_run()
        blocks = SEQUENCES_IN_CACHE * (self.model_config.max_model_len // self.cache_config.block_size + 1)
        swap_blocks = int(self.cache_config.swap_space_bytes // self.get_cache_block_size_bytes())
        return blocks, min(blocks, swap_blocks)

    worker.Worker.init_device = init_device
    worker.Worker.determine_num_available_blocks = determine_num_available_blocks
