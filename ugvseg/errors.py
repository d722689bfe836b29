"""The exception type whose messages are written for users."""


class UgvsegError(Exception):
    """A problem with the input or the machine. The message names the actual and expected values, and a solution."""
