"""Options that several commands share. Large libraries are imported only when a command runs, so --help is fast."""

import functools
import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from ldls_node.settings import Settings
from ugvseg.errors import UgvsegError
from ugvseg.log_options import OPTION_DECLARATIONS, LogOptions, parse_log_options

Command = Callable[..., None]


class Device(str, Enum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


_LOG_HELP = "A ROS 2 or ROS 1 bag, a KITTI raw drive or a (Semantic)KITTI sequence."
_SETTING_RANGES = ", ".join(
    f"{setting.name} ({setting.low:g} to {setting.high:g})" for setting in Settings.describe_fields()
)
_SET_HELP = f"Repeatable: {_SETTING_RANGES}, or one of the diffusion constants."

LogArgument = Annotated[Path, typer.Argument(metavar="LOG", help=_LOG_HELP)]
LogsArgument = Annotated[list[Path], typer.Argument(metavar="LOG", help=_LOG_HELP)]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help=_SET_HELP)]
ModelOption = Annotated[Path | None, typer.Option(metavar="DIR", help="A model directory. Default: the starter model.")]
DeviceOption = Annotated[Device, typer.Option(help="The compute device. auto selects cuda if it works, otherwise cpu.")]
ProjectOption = Annotated[Path, typer.Option(metavar="DIR", help="The labelling project.")]
SurroundOption = Annotated[
    bool, typer.Option("--surround", help="Also label points outside the cameras' view. Needs no camera.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")]


def add_option_group(
    parameter_name: str, build_value: Callable[..., object], options: Sequence[inspect.Parameter] | None = None
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter `parameter_name` by a group of options.

    The command receives `build_value(**option_values)`. `options` defaults to the parameters of `build_value`.
    """
    group = options or list(inspect.signature(build_value).parameters.values())

    def decorate_command(command: Command) -> Command:
        command_parameters = dict(inspect.signature(command).parameters)
        del command_parameters[parameter_name]
        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for parameter in (*command_parameters.values(), *group)
        ]

        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            value = build_value(**{option.name: arguments.pop(option.name) for option in group})
            command(**arguments, **{parameter_name: value})

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def _create_log_option(field_name: str) -> inspect.Parameter:
    declaration = OPTION_DECLARATIONS[field_name]
    value_type: Any = declaration.value_type
    help_text = declaration.description
    if declaration.repeatable:
        value_type = list[value_type]
        help_text += " Repeatable."
    option = typer.Option(declaration.flag, metavar=declaration.metavar, help=help_text)
    return inspect.Parameter(
        field_name,
        inspect.Parameter.KEYWORD_ONLY,
        default=getattr(LogOptions(), field_name),
        annotation=Annotated[value_type | None, option],
    )


def _build_log_options(**values: object) -> LogOptions:
    from ugvseg_cli.jit_notice import register_compilation_notice

    register_compilation_notice()  # Reading a log runs Numba kernels.
    return parse_log_options(values)


add_log_options = add_option_group("options", _build_log_options, list(map(_create_log_option, OPTION_DECLARATIONS)))
"""Adds the options of a LOG to a command, which receives them as its parameter `options: LogOptions`."""


def parse_assignments(arguments: list[str] | None) -> dict[str, str]:
    """Parse the arguments of `--set` into values by name."""
    values = {}
    for argument in arguments or ():
        name, separator, value = argument.partition("=")
        if not separator:
            raise UgvsegError(f"--set takes NAME=VALUE, such as num_knn=10, not {argument!r}")
        values[name.strip()] = value
    return values
