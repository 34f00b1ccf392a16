"""The place that a host's settings name."""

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
        from .container.place import FromImage, InContainer  # only here, so that a plain host doesn't compile it

        if where.container_image:
            return FromImage(settings, folder)
        return InContainer(settings, folder)
    if where.container_image or where.service_manager == WHOLE:
        raise Refusal("Set bi100_container to the name of the server's container.")
    return Host(settings, folder)
