"""What long work tells the user. The command line shows this logger, and sends all others to a file."""

import logging

logger = logging.getLogger("offnorm.user")


def say(message: str) -> None:
    logger.info(message)


def warn(message: str) -> None:
    logger.warning(message)


def advance(what: str, done: int, total: int) -> None:
    """Move the progress bar."""
    logger.debug("%s %d/%d", what, done, total, extra={"progress": (what, done, total)})
