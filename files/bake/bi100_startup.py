"""In a baked image, wrap every application that uvicorn serves in `EndConnections`, whatever starts the server.

Every Python process of the image imports this through a .pth file, so it does nothing until uvicorn is imported.
"""

from __future__ import annotations

import sys
from typing import Any


def _extend(config_class: Any) -> None:
    """Make uvicorn's Config wrap each application that it loads in `EndConnections`."""
    from bi100_connections import EndConnections

    load = config_class.load

    def load_and_wrap(config: Any) -> None:
        load(config)
        config.loaded_app = EndConnections(config.loaded_app, streams=True)

    config_class.load = load_and_wrap


class _AwaitUvicorn:
    """An import finder that finds nothing, and only notices when uvicorn imports its server.

    uvicorn does that after it has imported its configuration, and before it can serve.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "uvicorn.server":
            _extend(sys.modules["uvicorn.config"].Config)


sys.meta_path.insert(0, _AwaitUvicorn())
