"""A notice that explains the delay while Numba compiles kernels on the first run."""

import functools

from numba.core import event

from ugvseg_cli.console import stderr_console


class _CompilationListener(event.Listener):
    has_printed = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.has_printed:
            self.has_printed = True
            stderr_console.print("Compiling kernels for this machine, which may take a minute. Later runs reuse them.")

    def on_end(self, compilation: event.Event) -> None:
        pass


@functools.cache
def register_compilation_notice() -> None:
    """Print the notice at the first compilation. Numba emits the event only for a kernel that is not in its cache."""
    event.register("numba:compile", _CompilationListener())  # type: ignore[no-untyped-call]
