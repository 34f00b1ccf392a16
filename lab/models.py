"""What the lab serves: a small Llama with random weights, or a model from Hugging Face."""

import hashlib
import itertools
import json
import shutil
import string
from dataclasses import dataclass
from pathlib import Path

from lab.cache import CACHE, cached

VOCABULARY = 2048
SPECIAL_TOKENS = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}


@dataclass(frozen=True)
class Shape:
    heads: int
    kv_heads: int
    head_size: int
    layers: int = 2


def tiny(shape: Shape) -> Path:
    """Return the folder of a small Llama that reads one token a character, and never stops by itself."""

    def build(folder: Path) -> None:
        _write_config(folder, shape)
        _write_weights(folder, shape)
        _write_tokenizer(folder)

    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    name = f"llama-{shape.heads}-{shape.kv_heads}-{shape.head_size}-{shape.layers}-{recipe}"
    return cached(CACHE / "models" / name, build)


def embedding(shape: Shape) -> Path:
    """Return the folder of the same Llama without its head.

    vLLM 0.6.3 knows that as the embedding model MistralModel.
    """
    from safetensors.numpy import load_file, save

    source = tiny(shape)

    def build(folder: Path) -> None:
        shutil.copytree(source, folder, dirs_exist_ok=True)
        config = json.loads((source / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, "architectures": ["MistralModel"]}))
        weights = load_file(source / "model.safetensors")
        del weights["lm_head.weight"]
        body = {name.removeprefix("model."): part for name, part in weights.items()}
        (folder / "model.safetensors").write_bytes(save(body, metadata={"format": "pt"}))

    return cached(source.with_name(f"{source.name}-embedding"), build)


def fetch(name: str) -> Path:
    """Return the folder of a model, downloaded on first use unless `name` is a folder already."""
    if Path(name).is_dir():
        return Path(name).resolve()

    def download(folder: Path) -> None:
        from huggingface_hub import snapshot_download

        files = ["*.json", "*.safetensors", "*.model", "*.txt"]
        try:
            snapshot_download(name, local_dir=folder, allow_patterns=files, ignore_patterns="*/*")
        except (OSError, ValueError) as error:
            raise RuntimeError(f"could not download the model {name}: {error}") from error
        if not any(folder.glob("*.safetensors")):
            raise RuntimeError(f"could not download the model {name}: no safetensors weights were found")

    return cached(CACHE / "models" / name.replace("/", "--"), download)


def _write_config(folder: Path, shape: Shape) -> None:
    """Write the model's config.json."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": shape.heads * shape.head_size,
        "intermediate_size": shape.heads * shape.head_size,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "num_hidden_layers": shape.layers,
        "max_position_embeddings": 131072,
        "vocab_size": VOCABULARY,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "torch_dtype": "float32",
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def _write_weights(folder: Path, shape: Shape) -> None:
    """Write seeded random weights that are larger than usual.

    With the usual small ones, attention is flat and barely moves the answer, so faults would hide.
    """
    import numpy
    from safetensors.numpy import save

    random = numpy.random.default_rng(0)
    width = shape.heads * shape.head_size
    kv_width = shape.kv_heads * shape.head_size

    def matrix(rows: int, gain: float = 1.0) -> numpy.ndarray:
        return (random.standard_normal((rows, width)) * gain / width**0.5).astype(numpy.float32)

    ones = numpy.ones(width, numpy.float32)
    head = matrix(VOCABULARY, gain=2)
    head[: len(SPECIAL_TOKENS)] = 0
    weights = {
        "model.embed_tokens.weight": matrix(VOCABULARY, gain=width**0.5),
        "model.norm.weight": ones,
        "lm_head.weight": head,
    }
    for layer in range(shape.layers):
        parts = {
            "input_layernorm": ones,
            "post_attention_layernorm": ones,
            "self_attn.q_proj": matrix(width, gain=2),
            "self_attn.k_proj": matrix(kv_width),
            "self_attn.v_proj": matrix(kv_width),
            "self_attn.o_proj": matrix(width, gain=2),
            **{f"mlp.{name}_proj": matrix(width) for name in ("gate", "up", "down")},
        }
        weights |= {f"model.layers.{layer}.{name}.weight": part for name, part in parts.items()}
    (folder / "model.safetensors").write_bytes(save(weights, metadata={"format": "pt"}))


def _write_tokenizer(folder: Path) -> None:
    """Write a tokenizer with a token for each printable character, and a plain chat template."""
    from tokenizers import Tokenizer, decoders, models

    # Tokens of two letters fill the vocabulary. The model can generate them, but no prompt is split into them.
    pairs = map("".join, itertools.product(string.ascii_letters, repeat=2))
    tokens = [*SPECIAL_TOKENS.values(), *string.printable, *pairs][:VOCABULARY]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [], unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "chat_template": "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}",
        **SPECIAL_TOKENS,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
