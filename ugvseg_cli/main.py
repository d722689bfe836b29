"""The entry point."""

import errno
import gc
import logging
import signal
import sys
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from ugvseg.errors import UgvsegError
from ugvseg_cli import adapt, dial, logs, model, scheduling, segmenting, selftest, train
from ugvseg_cli.console import stderr_console
from ugvseg_cli.demo import command as demo


class _CommandGroup(TyperGroup):
    """Lists each command with its complete first sentence, which Typer would truncate to one line."""

    def format_commands(self, *arguments: Any) -> None:
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=200)
        super().format_commands(*arguments)


app = typer.Typer(
    cls=_CommandGroup,
    help="Semantic segmentation of LiDAR scans for ground robots. Start with `ugvseg demo`.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (demo, segmenting, logs, scheduling, selftest):
    app.add_typer(module.app)
model.app.add_typer(train.app)
model.app.add_typer(adapt.app)
app.add_typer(model.app, name="model", cls=_CommandGroup)
app.add_typer(dial.app, name="dial", cls=_CommandGroup)


class _ConsoleHandler(logging.Handler):
    """Logs through the Rich console, which prints above an active progress bar instead of overwriting it."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr_console.print(record.getMessage())


def main() -> None:
    """Run the command. An error in the input or the environment prints one line and exits with status 1."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # A path need not be UTF-8.
    gc.set_threshold(30_000)  # Imports allocate many objects and free none, so frequent collections delay start-up.
    logging.basicConfig(handlers=[_ConsoleHandler()])
    for package in ("ugvseg", "ldls_node", "scheduler_node", "dial_node"):
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # KeyboardInterrupt lets temporary files be removed.
    try:
        app(prog_name="ugvseg")
    except UgvsegError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(_format_os_error(error))
    except MemoryError:
        _exit_with_error("out of memory; close other programs, or use a smaller input")


def _format_os_error(error: OSError) -> str:
    if error.errno == errno.ENOSPC or " requested and " in str(error):  # NumPy's short writes have no errno.
        return "the disk is full; free some space, or write to another disk"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def _exit_with_error(message: str) -> NoReturn:
    stderr_console.print(f"error: {message}")
    sys.exit(1)
