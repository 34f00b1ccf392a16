"""A site's own requests, in the forms in which people save them."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._comparing import workload

PRIVATE = "Die Übernahme von 北京 bleibt geheim. " * 8
FIRST = [{"role": "user", "content": PRIVATE}]
SECOND = [*FIRST, {"role": "assistant", "content": "x" * 40}, {"role": "user", "content": "Why?"}]
BODIES = [{"messages": FIRST, "max_tokens": 10}, {"messages": SECOND}]
SHARED = {"conversations": [{"from": "gpt", "value": "cut"}, {"from": "Human", "value": PRIVATE}]}
SHARED["conversations"] += [{"from": "gpt", "value": "x" * 40}, {"from": "human", "value": "Why?"}]


def lines(records, **options):
    return "".join(f"{json.dumps(record, ensure_ascii=False, **options)}\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def save_and_read(data):
        path = tmp_path / "requests.jsonl"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return workload.read(path)

    return save_and_read


FORMS = {
    "lines": lines(BODIES),
    "windows": b"\xef\xbb\xbf" + lines(BODIES).replace("\n", "\r\n\r\n").encode(),
    "powershell": lines(BODIES).encode("utf-16"),
    "from jq": lines(BODIES, indent=2),
    "a list": json.dumps(BODIES),
    "a batch": lines({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": b} for b in BODIES),
    "sharegpt": json.dumps([{"conversations": []}, SHARED], indent=1),
    "sharegpt on lines": lines([SHARED]),
    "from a client": lines(
        [{"messages": FIRST, "max_completion_tokens": "10", "n": 3, "stop": ["."]}, {"messages": SECOND, "store": True}]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_work(read, form):
    requests = read(FORMS[form]).requests
    assert [(request.body, request.kind, request.tokens) for request in requests] == [
        ({"messages": FIRST}, "cold", 10),
        ({"messages": SECOND}, "warm", 128),
    ]
    assert len({request.name for request in requests}) == 2


def test_prompts_are_warm_only_by_what_they_begin_with(read):
    prompts = [PRIVATE, f"{PRIVATE} And then?", f"And {PRIVATE}", PRIVATE + "y" * 900, [7] * 50, [7] * 60]
    requests = read(lines({"prompt": prompt, "echo": True, "max_tokens": 9000} for prompt in prompts)).requests
    assert [request.kind for request in requests] == ["cold", "warm", "cold", "cold", "cold", "warm"]
    assert (requests[0].body, requests[0].tokens, requests[5].name) == ({"prompt": PRIVATE}, 256, "line 6")


def test_an_inline_image_counts_as_an_images_tokens_and_not_as_its_bytes(read):
    def chat(letter):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'A' * 400_000}{letter}"}}
        return {"messages": [{"role": "user", "content": [image]}], "tools": None}

    requests = read(lines(map(chat, "abb"))).requests
    assert [request.kind for request in requests] == ["cold", "cold", "warm"]
    assert 1000 < requests[0].length < 1100 and requests[0].body["messages"] == chat("a")["messages"]


MISTAKES = {
    f'{{"prompt": "{PRIVATE}"': "not valid JSON",
    PRIVATE: "not valid JSON",
    json.dumps(PRIVATE): "expected an object",
    json.dumps({"Messages": FIRST}): "in small letters",
    json.dumps({"messages": PRIVATE}): "each with a `role`",
    json.dumps({"messages": [{"role": "user", "text": PRIVATE}]}): "no `content`",
    json.dumps({"prompt": ""}): "not empty",
    json.dumps({"prompt": "a", "max_tokens": PRIVATE}): "whole number",
    json.dumps({"url": "/v1/embeddings", "body": {"input": PRIVATE}}): "only requests to",
    json.dumps({"conversations": [{"from": PRIVATE, "value": "a"}]}): "`from` is none of",
    '{"prompt": "a", "x": ' + "[" * 70 + "]" * 70 + "}": "nested more than 64",
    '{"x": ' + "[" * 200_000: "nested more than 64",
}


@pytest.mark.parametrize("mistake", MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_refused_with_its_line_and_without_its_text(read, mistake):
    with pytest.raises(Refusal, match=r"requests\.jsonl:4: ") as refused:
        read(f"{lines(BODIES)}\n{mistake}\n{lines(BODIES)}")
    assert MISTAKES[mistake] in str(refused.value) and "geheim" not in str(refused.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [("\n", "no request"), (json.dumps(BODIES)[:-1], "cut off"), ('{"prompt": "Ü"}'.encode("cp1252"), "UTF-8")],
)
def test_a_file_that_cant_be_right_is_refused(read, data, cause):
    with pytest.raises(Refusal, match=cause):
        read(data)


def test_the_limits(read, monkeypatch):
    many = read(lines([{"prompt": "a"}] * 2003))
    assert (len(many.requests), many.beyond_the_limit) == (2000, 3)
    monkeypatch.setattr(workload, "MAX_BYTES", 1 << 20)
    with pytest.raises(Refusal, match="larger than 1 MiB"):
        read(" " * (2 << 20))
