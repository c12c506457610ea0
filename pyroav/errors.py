"""The one exception that bad input raises."""


class InputError(ValueError):
    """A file, array or option that cannot be used. The message is one line that names the cause."""
