"""A check with one made-up kernel for each limit. That of 99 hangs."""

import json
import sys
import time

from vllm.limit import LIMIT


def say(event, **fields):
    print("BI100", json.dumps({"event": event, **fields}), flush=True)


kernel = {"fingerprint": f"{LIMIT:012x}", "kernel": f"limit_{LIMIT}", "family": "triton", "card": "Toy card"}
known = json.load(sys.stdin)["known"].get(kernel["fingerprint"])
if not known:
    say("begin", **kernel)
    say("run")
    time.sleep(60 if LIMIT == 99 else 0)
say("verdict", **(known or {**kernel, "verdict": "ok", "reason": ""}))
say("done", passed=True, path="triton", reason="")
