"""What is raised. The messages are the command's own."""


class Error(Exception):
    """A file could not be read or written; and the base of `InputError`."""

    __module__ = "ttft"


class InputError(Error, ValueError):
    """Bad input. The message has the file, line, key and remedy."""

    __module__ = "ttft"


class ResultWarning(UserWarning):
    """A reason not to take the figures as they stand. The message begins with its code, such as `overloaded`."""

    __module__ = "ttft"

    @property
    def code(self) -> str:
        return str(self).split()[0].rstrip(":")
