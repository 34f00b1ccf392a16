import tempfile
from pathlib import Path

import pytest

from tests.support.simulated_fleet import SimulatedFleet


@pytest.fixture
def simulate(monkeypatch):
    """Makes a simulated fleet, in memory, since a disk takes longer over its many small files than the code does."""
    with tempfile.TemporaryDirectory(prefix="bi100-", dir="/dev/shm") as folder:
        yield lambda *installs, **options: SimulatedFleet(Path(folder), monkeypatch, installs or "abc", **options)
