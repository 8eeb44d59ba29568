"""The errors that a user can mend."""


class OffnormError(Exception):
    """Bad input or a bad setting. The message names the file or setting, and the remedy."""


class UnreadableError(OffnormError):
    """One file cannot be used. The message gives the reason alone, since callers list it beside the path."""
