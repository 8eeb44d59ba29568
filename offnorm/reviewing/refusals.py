"""The errors for which the page has an answer of its own."""

from offnorm.base.errors import OffnormError


class NotFoundError(OffnormError):
    """The page asked for something that this review does not hold."""


class ConflictError(OffnormError):
    """The review is no longer as the page saw it when it asked."""
