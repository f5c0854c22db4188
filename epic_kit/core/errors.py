"""The one exception that users are meant to see."""


class EpicError(Exception):
    """A fault that the user can fix. The commands print its message, without a traceback, and exit with 1."""
