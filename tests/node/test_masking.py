import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import redact


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve m --hf-token s3cr3t --port 1",
        "--api_key=s3cr3t",
        "['--hf-token', 's3cr3t']",
        "Namespace(api_key='s3cr3t', hf_token='s3cr3t')",
        "ProxyError: http://ann:s3cr3t@proxy.example:3128",
        "redis://:s3c@r3t@cache.example",
        "DB_PASS=s3cr3t PGPASSWORD=s3cr3t",
        "environ({'DB_PASS': 's3cr3t', \"AWS_SECRET_ACCESS_KEY\": \"s3cr3t\"})",
        "Authorization: Bearer s3cr3t",
    ],
)
def test_a_secret_is_masked_by_what_stands_before_it(line):
    masked = redact.text(line)
    assert redact.MASK in masked
    assert "r3t" not in masked


@pytest.mark.parametrize(
    "line",
    [
        "--max-num-batched-tokens 8192 --tokenizer /model --ssl-keyfile /k",
        "sorted(rows, key=len), eos_token='</s>', max_tokens=4",
        "bi100_first_token_ratio=3 PWD=/srv http://host.example:8000/v1",
    ],
)
def test_what_only_looks_like_one_stays(line):
    assert redact.text(line) == line


def test_a_secret_of_the_settings_is_masked_wherever_it_stands():
    env = {"DB_PASS": "first\n", "https_proxy": "http://ann:sec%2Fond@proxy.example", "HOME": "/home/ann"}
    secrets = redact.secrets_in(env, ["serve", "--hf-token", "third", "--api-key=fourth", "--port", "8000"])
    masked = redact.text("first sec/ond third fourth /home/ann 8000", secrets)
    assert masked.split() == [redact.MASK] * 4 + ["/home/ann", "8000"]


def test_a_logs_colours_go():
    assert redact.text("\x1b[1;36m(VllmWorkerProcess pid=7)\x1b[0;0m died") == "(VllmWorkerProcess pid=7) died"
