from vllm.limit import LIMIT


def step(x):
    y = scale(x)
    return y


def scale(x):
    return x * LIMIT
