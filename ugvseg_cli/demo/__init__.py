"""The `ugvseg demo` command and its report."""
