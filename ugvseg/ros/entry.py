"""The entry point of a node's process. It imports only the standard library, so signals are handled at once."""

import gc
import os
import signal
from importlib import import_module

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_module(module_name: str) -> None:
    """Import a node's module and run its `main`.

    Until `main` installs its own signal handlers there is nothing to clean up, so a stop signal exits immediately.
    """
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: os._exit(0))
    gc.disable()  # Imports allocate many objects and free none, so garbage collection would only delay them.
    main = import_module(module_name).main
    gc.freeze()
    gc.enable()
    main()
