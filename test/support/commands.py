"""Every command of `ugvseg`, by its full name, such as "dial propose"."""

import typer

from ugvseg_cli.main import app


def _list_commands(command, name_parts=()):
    if not hasattr(command, "commands"):
        yield " ".join(name_parts), command
        return
    for name, subcommand in command.commands.items():
        yield from _list_commands(subcommand, (*name_parts, name))


COMMANDS = dict(_list_commands(typer.main.get_command(app)))
