"""Choose the kind of `Place` from a host's settings: the host itself, an existing container, or a baked image."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .._base.errors import Refusal
from .._base.settings import Settings
from .._serving.launch import WHOLE
from .host import Host
from .place import Place


@dataclass(frozen=True)
class PlaceSettings:
    """The settings that decide where the server runs, and where its state is kept."""

    state_dir: str
    service_manager: str
    container: str | None
    container_image: str | None


def choose(settings: Settings) -> Place:
    """Return the place where the settings say that the server runs: a container, or the host itself."""
    where = settings.read(PlaceSettings)
    folder = Path(where.state_dir).expanduser()
    if not folder.is_absolute():
        raise Refusal(f"bi100_state_dir must be an absolute path, not {folder}.")
    if where.container:
        # Imported here, so that a host without containers spends no time on compiling their code.
        from .container.place import FromImage, InContainer

        if where.container_image:
            return FromImage(settings, folder)
        return InContainer(settings, folder)
    if where.container_image or where.service_manager == WHOLE:
        raise Refusal("Set bi100_container to the name of the server's container.")
    return Host(settings, folder)
