"""Attention kernels for vLLM's paged cache, a probe that tests and times them, and dispatchers that run the winners.

The modules here share these terms:

- site: whoever operates the server. A site's kernel is a function that they wrote into vLLM's paged_attn.py.
- node: the collection's code on this machine. It runs the probe before a server starts, and stores the results.
- verdict: the probe's result for one kernel, such as `ok` or `wrong`, with its timings.
- fingerprint: a hash of a kernel's source, the card and the model's sizes. A verdict is stored under it.
- last resort: the float32 kernel, which may run without a verdict. It is first in every list of kernels.
- shape: the numbers of new and of cached tokens of each sequence in a call.
- class of shape: one of the groups of shapes that each get a winner of their own; see `Lengths.shape_class`.
- ladder: the shapes on which a class is timed, from the smallest to the largest.
- contest: the timing of correct kernels against each other, in duels of two, to find each class's winner.
- evidence: a file in which each worker records the kernels that it ran, for the node to check.
"""
