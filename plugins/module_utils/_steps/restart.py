"""Whether a node must go through a restart, and why. Nothing here touches a disk."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Observed:
    """By default, a node that is as it should be."""

    interrupted: bool = False
    lost: bool = False
    changed_files: int = 0
    managed: bool = True
    unwanted: bool = False  # a server of ours runs, and none did in the release to return to
    listening: bool = True
    loading: bool = False
    healthy: bool = True
    same_image: bool = True
    same_files: bool = True
    as_wanted: bool = True
    same_model: bool = True
    needs_probe: bool = False


def reasons(seen: Observed) -> list[str]:
    up = seen.listening or seen.loading
    plain = {
        "a transaction was interrupted": seen.interrupted,
        "its patches were lost": seen.lost,
        "1 file changes" if seen.changed_files == 1 else f"{seen.changed_files} files change": seen.changed_files,
        "nothing served before": not seen.managed and seen.unwanted,
        "no server runs": seen.managed and not up,
        "the server fails /health": seen.managed and up and not seen.healthy and not seen.loading,
        "its model's files change": not seen.same_model,
    }
    # Each of these follows from those above it, so it is named only where it is the first.
    subtle = {
        "its image changes": seen.managed and not seen.same_image,
        "its settings change" if seen.same_files else "it runs other files": seen.managed and not seen.as_wanted,
        "its kernels must be probed": seen.needs_probe,
    }
    return [text for text, holds in plain.items() if holds] or [text for text, holds in subtle.items() if holds][:1]
