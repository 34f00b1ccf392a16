"""A program for the engine's interpreter, which says what the engine makes of a command line. It loads no weights.

It runs the server's own entry point as far as the parsed arguments, and has the engine build its configuration from
them. Its source is sent as text, so it imports nothing of ours.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import inspect
import json
import os
import runpy
import shutil
import sys
from typing import Any, Callable

SGLANG_CHUNK = 2048  # SGLang chooses its default chunk size by the card's memory; this is the smallest


class Parsed(BaseException):
    """Ends the server's entry point once it has parsed its arguments.

    It is a BaseException, so that an `except Exception` in the engine doesn't catch it.
    """


def parse(entry: str, arguments: list[str], reply: dict[str, Any]) -> tuple[argparse.Namespace, Any]:
    """Run the entry point until it has parsed its arguments, and return those and the parser.

    This replaces argparse's `parse_args` and `error` for the rest of the process. A parser is taken to be the server's
    if it has a `port`. An empty `entry` stands for a site's own program: vLLM's parser reads its arguments, and ignores
    those that it doesn't know.
    """
    real_parse_args = argparse.ArgumentParser.parse_args

    def parse_args(parser: argparse.ArgumentParser, *given: Any, **named: Any) -> Any:
        namespace = real_parse_args(parser, *given, **named) if entry else parser.parse_known_args(*given, **named)[0]
        if hasattr(namespace, "port"):
            raise Parsed(namespace, parser)
        return namespace

    def error(_: object, message: str) -> None:
        reply["stage"] = "flags"
        raise ValueError(message)

    for name, method in (("parse_args", parse_args), ("error", error)):
        setattr(argparse.ArgumentParser, name, method)
    sys.argv = [entry, *arguments]
    try:
        if not entry or entry.startswith(("vllm.", "sglang.")):
            runpy.run_module(entry or "vllm.entrypoints.openai.api_server", run_name="__main__")
        else:
            path = shutil.which(entry) or entry
            sys.path[0] = os.path.dirname(os.path.realpath(path))
            runpy.run_path(path, run_name="__main__")
    except Parsed as parsed:
        return parsed.args[0], parsed.args[1]
    raise ValueError("it parsed no arguments")


def as_launch_server(arguments: list[str]) -> list[str]:
    """Convert the arguments of `sglang serve` to those of `sglang.launch_server`.

    We can't run `sglang serve` itself, since it may start a server without a parse that we could interrupt.
    """
    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    own.add_argument("--model-type")
    rest = own.parse_known_args(arguments[1:])[1]
    return ["--model-path", *rest] if rest and not rest[0].startswith("-") else rest


def model_files(name: str, revision: str | None) -> tuple[str, list[str]]:
    """Return the model's folder, and the files that decide its configuration."""
    if os.path.exists(name):
        folder = os.path.abspath(name if os.path.isdir(name) else os.path.dirname(name))
        return folder, [f"{folder}/config.json"]
    with contextlib.suppress(OSError):
        cached_file = importlib.import_module("transformers.utils").cached_file
        config = cached_file(name, "config.json", revision=revision, local_files_only=True)
        reference = os.path.normpath(f"{config}/../../../refs/{revision or 'main'}")
        return os.path.dirname(config), [config, reference]
    return "", []


def cards(parallel: Any) -> int:
    """Return how many cards of this machine the server needs.

    Newer releases of vLLM can spread ranks over several machines without Ray, and run several copies of the model on
    one machine. With Ray the ranks may be anywhere, so only one card is counted.
    """
    here = getattr(parallel, "local_world_size", parallel.world_size) * getattr(parallel, "data_parallel_size_local", 1)
    return 1 if parallel.use_ray else int(here)


def chosen(args: argparse.Namespace, names: list[str], default_of: Callable[[str], Any]) -> dict[str, list[str]]:
    """Return the words of each of these options that isn't at the engine's default."""
    given = {}
    for name in names:
        value = getattr(args, name, None)
        default = default_of(name)
        if value not in (None, "", default):
            values = value if isinstance(value, list) else [value]
            given[name] = [str(getattr(item, "name", item)) for item in values]  # an adapter goes by its name
    return given


def vllm_default(name: str) -> Any:
    return getattr(getattr(importlib.import_module("vllm"), "AsyncEngineArgs", None), name, None)


def configure_vllm(args: argparse.Namespace, reply: dict[str, Any]) -> None:
    """Have vLLM build its configuration, and add the facts of that to `reply`."""
    vllm = importlib.import_module("vllm")
    args.model = getattr(args, "model_tag", None) or args.model
    create = vllm.AsyncEngineArgs.from_cli_args(args).create_engine_config
    named = {}
    if "usage_context" in inspect.signature(create).parameters:  # a server has its own default chunk size
        named["usage_context"] = importlib.import_module("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER
    config = create(**named)
    model = config.model_config
    cache = config.cache_config
    parallel = config.parallel_config
    scheduler = config.scheduler_config
    folder, reply["reads"] = model_files(model.model, model.revision)
    reply["facts"] = {
        "version": vllm.__version__,
        "model": args.model,
        "folder": folder,
        "ranks": parallel.world_size,
        "cards": 0 if config.device_config.device_type != "cuda" else cards(parallel),
        "chunked": any(
            getattr(scheduler, name, False) for name in ("chunked_prefill_enabled", "enable_chunked_prefill")
        ),
        "prefix_caching": bool(cache.enable_prefix_caching),
        "quantization": model.quantization,
        "generates": not (getattr(model, "embedding_mode", False) or getattr(model, "runner_type", "") == "pooling"),
        "shapes": {
            "heads": model.get_num_attention_heads(parallel),
            "kv_heads": model.get_num_kv_heads(parallel),
            "head_size": model.get_head_size(),
            "dtype": str(model.dtype).rpartition(".")[2],
            "block_size": cache.block_size,
            "kv_cache_dtype": cache.cache_dtype,
            "sliding_window": cache.sliding_window,
            "max_batched_tokens": scheduler.max_num_batched_tokens,
            "max_model_len": model.max_model_len,
        },
    }


def configure_sglang(args: argparse.Namespace, reply: dict[str, Any]) -> None:
    """Have SGLang build the model's configuration, and add the facts of that to `reply`.

    The rest of SGLang's configuration isn't built, because SGLang opens the cards to choose those defaults.
    """
    server = importlib.import_module("sglang.srt.server_args").ServerArgs.from_cli_args(args)
    model = importlib.import_module("sglang.srt.configs.model_config").ModelConfig.from_server_args(server)
    folder, reply["reads"] = model_files(server.model_path, server.revision)
    chunk = server.chunked_prefill_size or SGLANG_CHUNK
    reply["facts"] = {
        "version": importlib.import_module("sglang.version").__version__,
        "model": server.model_path,
        "folder": folder,
        "ranks": server.tp_size * server.pp_size,
        "chunked": chunk > 0,
        "prefix_caching": not server.disable_radix_cache,
        "quantization": model.quantization,
        "generates": bool(getattr(model, "is_generation", True)),
        "shapes": {
            "dtype": str(model.dtype).rpartition(".")[2],
            "kv_cache_dtype": server.kv_cache_dtype,
            "max_batched_tokens": chunk if chunk > 0 else model.context_len,
            "max_model_len": model.context_len,
        },
    }


def main() -> None:
    engine, entry, *arguments = json.load(sys.stdin)
    if engine == "sglang" and arguments[:1] == ["serve"]:
        entry = "sglang.launch_server"
        arguments = as_launch_server(arguments)
    wanted_options = sys.argv[1:]
    reply: dict[str, Any] = {"stage": "import"}
    try:
        args, parser = parse(entry, arguments, reply)
        reply.update(stage="config", port=args.port, host=args.host, tls=bool(args.ssl_certfile))
        reply["client_certs"] = getattr(args, "ssl_cert_reqs", 0) == 2
        # Newer vLLM has a list of keys, which overrides the variable. 0.6.3 has a string, which the variable overrides.
        reply["own_keys"] = isinstance(getattr(args, "api_key", None), list)
        reply["portless"] = next((f"--{name}" for name in ("uds", "grpc", "headless") if getattr(args, name, None)), "")
        if engine == "sglang":
            reply["options"] = chosen(args, wanted_options, parser.get_default)
            configure_sglang(args, reply)
        else:
            reply["options"] = chosen(args, wanted_options, vllm_default)
            configure_vllm(args, reply)
    except (Exception, SystemExit) as error:
        reply["error"] = f"{error}" if reply["stage"] == "flags" else f"{type(error).__name__}: {error}"
    print("\nBI100", json.dumps(reply), flush=True)
    os._exit(0)  # a library's threads might keep a normal exit waiting


if __name__ == "__main__":
    main()
