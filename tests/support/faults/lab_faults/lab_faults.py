"""Faults for a lab server. LAB_FAULT names one, or the file ~/fault does, which a test can change while it serves."""

import os
import signal
import time
from pathlib import Path

import torch


def fault():
    path = Path.home() / "fault"
    return os.environ.get("LAB_FAULT") or (path.read_text() if path.exists() else "")


def in_prefill(real):
    last_end = [0]

    def forward_prefix(*arguments, **keywords):
        end, context = int(arguments[8].max()), int(arguments[9].max())
        repeated, last_end[0] = context > 64 and end == last_end[0], end
        while fault() == "stall":
            time.sleep(0.1)
        if fault() == "slow":
            time.sleep(0.3)
        if fault() == "die_on_repeat" and repeated:
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault() == "long" and context > 128:
            raise RuntimeError("a long request broke the patch")
        if fault() == "rank_1_raises" and torch.distributed.get_rank() == 1:
            raise RuntimeError("rank 1 lost its way")
        output = real(*arguments, **keywords)
        if fault() == "noise":
            return 20 * torch.randn_like(output)
        if fault() == "nan":
            return output * float("nan")
        return -output if fault() == "skewed" else output

    return forward_prefix


def in_triton(real):
    def context_attention_fwd(*arguments, **keywords):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        if fault() == "triton_raises" or (fault() == "triton_raises_on_rank_1" and rank == 1):
            raise RuntimeError("no kernel image")
        if fault() == "triton_crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        while fault() == "triton_hangs":
            time.sleep(0.1)
        real(*arguments, **keywords)
        if fault() == "triton_is_wrong":
            arguments[3].mul_(1.05)

    return context_attention_fwd
