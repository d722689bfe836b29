"""Regenerate the tables of docs/reference.md from the definitions of the commands and parameters.

Each table lies between `<!--generated:NAME-->` and `<!--end-->`. test/test_docs.py fails while one is stale.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import typer

from dial_node import parameters as dial_parameters
from ldls_node import parameters as ldls_parameters
from ldls_node.constants import PUBLISHED
from scheduler_node import parameters as scheduler_parameters
from ugvseg.log_options import OPTION_DECLARATIONS
from ugvseg.ros.parameter_groups import ParameterDescription, describe_parameters
from ugvseg_cli.main import app

REFERENCE_PATH = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
SECTION_PATTERN = re.compile(r"<!--generated:(?P<name>[\w-]+)-->\n.*?<!--end-->", re.DOTALL)
LOG_FLAGS = {declaration.flag for declaration in OPTION_DECLARATIONS.values()}
MIN_SHARED_COMMAND_COUNT = 3
"""An option that this many commands have in common is described once, instead of under each command."""


@dataclass(frozen=True)
class OptionRow:
    """One option. Commands share an option only if all of these fields are equal."""

    flag: str
    metavar: str
    default: str
    description: str

    def format_cells(self) -> tuple[str, str, str]:
        usage = f"{self.flag} {self.metavar}".strip()
        return f"`{usage}`", self.default, self.description


def list_commands(command: Any, name_parts: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each executable command with its full name, such as "dial propose"."""
    if not hasattr(command, "commands"):
        yield " ".join(name_parts), command
        return
    for name, subcommand in command.commands.items():
        yield from list_commands(subcommand, (*name_parts, name))


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_format_row(header), "|" + "---|" * len(header), *map(_format_row, rows)]
    return "\n".join(lines)


def _format_row(cells: Sequence[str]) -> str:
    escaped_cells = [" ".join(cell.split()).replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped_cells)} |"


def _format_value(value: object) -> str:
    if isinstance(value, Enum):
        value = value.value
    if value in (None, "", [], ()):
        return ""
    if isinstance(value, str | Path):
        return f"`{value}`"
    if isinstance(value, float):
        return f"{value:g}"
    return json.dumps(value)


def _describe_option(option: Any) -> OptionRow:
    is_enum = isinstance(option.default, Enum)
    choices = [member.value for member in type(option.default)] if is_enum else []
    is_disabled_flag = option.is_flag and not option.default
    default = "" if is_disabled_flag else _format_value(option.default)
    return OptionRow(
        flag="/".join([*option.opts, *option.secondary_opts]),
        metavar=option.metavar or "|".join(choices),
        default="required" if option.required else default,
        description=(option.help or "").removesuffix("."),
    )


def _list_options(command: Any) -> list[Any]:
    return [option for option in command.params if option.param_type_name == "option" and not option.hidden]


def _list_arguments(command: Any) -> list[Any]:
    return [argument for argument in command.params if argument.param_type_name == "argument"]


def _format_argument_rows(command: Any) -> list[tuple[str, str, str]]:
    """Omit LOG, which most commands take and which the manual describes once."""
    arguments = [argument for argument in _list_arguments(command) if argument.metavar != "LOG"]
    return [(f"`{argument.metavar}`", "", argument.help.removesuffix(".")) for argument in arguments]


def _format_usage(name: str, command: Any, shared_rows: Sequence[OptionRow]) -> str:
    """Return the command line, with its arguments and the shared options that it accepts."""
    words = ["ugvseg", name]
    for argument in _list_arguments(command):
        metavar = argument.metavar.removesuffix("...")
        if argument.nargs == -1:
            metavar += "..."
        words.append(metavar if argument.required else f"[{metavar}]")
    rows = [_describe_option(option) for option in _list_options(command)]
    for row in rows:
        if row in shared_rows:
            words.append(row.flag if row.default == "required" else f"[{row.flag}]")
    if any(row.flag in LOG_FLAGS for row in rows):
        words.append("[LOG-OPTIONS]")
    return " ".join(words)


def format_command_sections(commands: Mapping[str, Any]) -> dict[str, str]:
    """List each option once: as a LOG option, as shared by several commands, or under its only command."""
    rows_by_command = {}
    for name, command in commands.items():
        rows_by_command[name] = [_describe_option(option) for option in _list_options(command)]
    command_counts = Counter(row for rows in rows_by_command.values() for row in rows)
    repeated_rows = [row for row, count in command_counts.items() if count >= MIN_SHARED_COMMAND_COUNT]
    log_rows = [row for row in repeated_rows if row.flag in LOG_FLAGS]
    shared_rows = _select_shared_rows([row for row in repeated_rows if row not in log_rows], command_counts)

    command_rows = []
    for name, command in commands.items():
        summary = command.get_short_help_str(limit=300).removesuffix(".")
        command_rows.append((f"**`{_format_usage(name, command, shared_rows)}`**", "", summary))
        command_rows += _format_argument_rows(command)
        specific_rows = [row for row in rows_by_command[name] if row not in (*log_rows, *shared_rows)]
        command_rows += [row.format_cells() for row in specific_rows]

    header = ("Option", "Default", "Description")
    return {
        "commands": format_table(("Command or option", "Default", "Description"), command_rows),
        "shared-options": format_table(header, [row.format_cells() for row in shared_rows]),
        "log-options": format_table(header, [row.format_cells() for row in log_rows]),
    }


def _select_shared_rows(rows: Sequence[OptionRow], command_counts: Counter[OptionRow]) -> list[OptionRow]:
    """Select the most common definition of each flag, so that a flag in a usage line identifies one row."""
    rows_by_flag: dict[str, OptionRow] = {}
    for row in sorted(rows, key=command_counts.__getitem__, reverse=True):
        rows_by_flag.setdefault(row.flag, row)
    return list(rows_by_flag.values())


def format_parameter_table(parameters: Iterable[ParameterDescription]) -> str:
    rows = []
    for parameter in parameters:
        name = f"**`{parameter.name}`**" if parameter.is_dynamic else f"`{parameter.name}`"
        default = "required" if parameter.is_required else _format_value(parameter.default)
        if parameter.type_name == "double" and default.removeprefix("-").isdigit():
            default += ".0"  # Shows the parameter's type, as a ROS parameter file does.
        constraints = f" ({parameter.constraints})" if parameter.constraints else ""
        rows.append((name, default, parameter.description + constraints))
    return format_table(("Parameter", "Default", "Description"), rows)


def format_dial_parameters(propose_command: Any) -> str:
    """Refer to the option of `dial propose` where a parameter has one, instead of repeating its description."""
    options = _list_options(propose_command)
    flags = {option.opts[0].removeprefix("--").replace("-", "_"): option.opts[0] for option in options}
    flags |= {option.name: option.opts[0] for option in options}
    for declaration in OPTION_DECLARATIONS.values():
        if declaration.parameter_name:
            flags[declaration.parameter_name] = declaration.flag

    option_names = []
    remaining_parameters = []
    for parameter in describe_parameters(dial_parameters.PARAMETER_GROUPS):
        flag = flags.get(parameter.name)
        if flag is None:
            remaining_parameters.append(parameter)
        elif flag == "--" + parameter.name.replace("_", "-"):
            option_names.append(f"`{parameter.name}`")
        else:
            option_names.append(f"`{parameter.name}` (`{flag}`)")
    introduction = f"These parameters correspond to the options of `dial propose`: {', '.join(option_names)}."
    return f"{introduction}\n\n{format_parameter_table(remaining_parameters)}"


def format_constant_table() -> str:
    rows = [
        (f"`{field.name}`", f"{field.default:g}", f"{getattr(PUBLISHED, field.name):g}", field.description)
        for field in PUBLISHED.describe_fields()
    ]
    return format_table(("Constant", "Default", "`--published`", "Description"), rows)


def format_sections() -> dict[str, str]:
    commands = dict(list_commands(typer.main.get_command(app)))
    return {
        **format_command_sections(commands),
        "ldls_node": format_parameter_table(describe_parameters(ldls_parameters.PARAMETER_GROUPS)),
        "scheduler_node": format_parameter_table(describe_parameters(scheduler_parameters.PARAMETER_GROUPS)),
        "dial_node": format_dial_parameters(commands["dial propose"]),
        "constants": format_constant_table(),
    }


def replace_sections(text: str, sections: Mapping[str, str]) -> str:
    """Replace the content between each pair of markers. Raise `ValueError` unless each section has one pair."""
    marker_names = sorted(match["name"] for match in SECTION_PATTERN.finditer(text))
    if marker_names != sorted(sections):
        raise ValueError(f"expected one pair of markers for each of {sorted(sections)}, not for {marker_names}")

    def format_section(match: re.Match[str]) -> str:
        return f"<!--generated:{match['name']}-->\n\n{sections[match['name']]}\n\n<!--end-->"

    return SECTION_PATTERN.sub(format_section, text)


def main() -> None:
    text = REFERENCE_PATH.read_text("utf-8")
    REFERENCE_PATH.write_text(replace_sections(text, format_sections()), "utf-8")


if __name__ == "__main__":
    main()
