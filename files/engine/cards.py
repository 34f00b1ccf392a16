"""Check that each card which the server will use still works, by one small matrix product.

The node runs this in the engine's interpreter, and reads its events as docs/writing-patches.md describes.
"""

import json
import sys

import torch


def say(event: str, **fields: object) -> None:
    print("BI100", json.dumps({"event": event, **fields}), flush=True)


def main() -> None:
    wanted = json.load(sys.stdin)["cards"]
    # This starts the node's deadline, since with a hung card even counting the devices may never return.
    say("run", card="The card driver")
    visible = torch.cuda.device_count()
    if visible < wanted:
        say(
            "done",
            card="",  # no card is at fault, so the node isn't recorded as having a wedged one
            passed=False,
            reason=f"the server needs {wanted} cards, and its environment shows {visible}",
        )
        return
    count = wanted or min(1, visible)  # without a number, only the first card is tried
    devices = [f"cuda:{index}" for index in range(count)] or ["cpu"]
    # Small whole numbers, so that the product is exact in any precision.
    left, right = torch.randint(-3, 4, (2, 128, 128)).float()
    for device in devices:
        say("run", card=f"Card {device}")
        if not torch.equal((left.to(device) @ right.to(device)).cpu(), left @ right):
            say("done", passed=False, reason="its matrix product is wrong")
            return
    say("done", passed=True)


if __name__ == "__main__":
    main()
