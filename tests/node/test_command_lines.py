import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import redact
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import fill
from ansible_collections.bi100.fleet.plugins.module_utils._serving import launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving import shapes as model
from ansible_collections.bi100.fleet.plugins.module_utils._serving.flags import Flags
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers import systemd
from ansible_collections.bi100.fleet.plugins.module_utils._serving.settings import ServiceSettings
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

SERVER = "python3 -m vllm.entrypoints.openai.api_server"
QWEN = {"num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "torch_dtype": "bfloat16"}


def declared(**settings):
    defaults = {name[len(specs.PREFIX) :]: value for name, value in specs.DEFAULTS.items()}
    return launch.declared(fill(ServiceSettings, {**defaults, **settings}))


def flags(text):
    return Flags(f"{SERVER} {text}".split())


@pytest.mark.parametrize("spelling", ["-tp 4", "-tp=4", "--tensor_parallel_size 4", "-tp 2 --tensor-parallel-size=4"])
def test_a_flag_is_read_however_vllm_accepts_it(spelling):
    assert flags(f"{spelling} --enforce-eager").ranks() == 4


@pytest.mark.parametrize(
    ("text", "length", "chunks"),
    [
        ("--enable-chunked-prefill --port 1", 2048, True),
        ("--enable-chunked-prefill=False", 100000, False),
        ("", 100000, True),
        ("", 32768, False),
        ("--enable-prefix-caching", 100000, False),
    ],
)
def test_chunked_prefill_is_known_also_where_vllm_turns_it_on(text, length, chunks):
    assert flags(text).chunks(length) is chunks


def test_the_usual_models_shape_for_one_rank():
    shapes = model.shapes(
        QWEN, flags("--model /m -tp 4 --dtype half --max-num-batched-tokens 8192"), {"block_size": "32"}
    )
    keys = ("heads", "kv_heads", "head_size", "dtype", "max_batched_tokens", "block_size")
    assert [shapes[key] for key in keys] == [4, 1, 256, "float16", 8192, 32]


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [({}, {}, "config.json"), (QWEN, {"head": 1}, "unknown key `head`"), (QWEN, {"dtype": "fp4"}, "bfloat16")],
)
def test_a_shape_that_cannot_be_known_is_refused(config, overrides, message):
    with pytest.raises(Refusal, match=message):
        model.shapes(config, flags("--model /m"), overrides)


def test_a_command_as_one_string_keeps_its_text_and_loses_its_key():
    wanted = declared(service_command=f"{SERVER} --api-key 'a b' \\\n --port=81 --response-role '$(id); x'")
    assert wanted.command[3:] == ["--port=81", "--response-role", "$(id); x"]
    assert (wanted.port, wanted.env["VLLM_API_KEY"]) == (81, "a b")
    assert "a b" not in repr(wanted)


@pytest.mark.parametrize(
    "settings",
    [
        {"service_command": "python 'open"},
        {"service_command": ["python", {"a": 1}]},
        {"service_command": ["python", "--port", "http"]},
        {"service_env": {"A B": "1"}},
    ],
)
def test_a_malformed_command_or_environment_is_refused(settings):
    with pytest.raises(Refusal):
        declared(**settings)


@pytest.mark.parametrize(
    ("command", "first"), [(SERVER, ""), ("/opt/bin/vllm serve /m", "/opt/bin"), ("python3 run/serve.py", "/srv/run")]
)
def test_the_import_path_starts_where_the_command_makes_it(command, first):
    assert declared(service_command=command, service_dir="/srv").interpreter("python3").first == first


def test_keys_are_masked_in_logs_and_command_lines():
    log = "args: Namespace(api_key='one two', port=1) --api-key three --api_key=four hf_five"
    masked = redact.text(log, redact.secrets_in({"HF_TOKEN": "hf_five", "MAX_TOKENS": "port"}))
    assert not {"one", "two", "three", "four", "five"} & set(masked.replace("_", " ").replace("=", " ").split())
    assert "port=1" in masked


def test_no_setting_can_add_a_line_to_a_unit():
    wanted = declared(service_command=["/bin/x", "a\nUser=root", "%h $X"])
    assert systemd.service_section(wanted, "/env")[3] == r'ExecStart="/bin/x" "a\x0aUser=root" "%%h $$X"'
    with pytest.raises(Refusal):
        systemd.service_section(declared(service_command="/bin/x", service_dir="/a\nUser=root"), "/env")
