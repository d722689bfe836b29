"""The `ugvseg` command: arguments and printing only."""
