"""The terminal of the `offnorm` command."""

from offnorm.base import terminal


class Terminal(terminal.Terminal):
    """Its remedies are those of someone who trains."""

    MAKE_ROOM = "Free some space (`offnorm prune RUN` helps)"
    SAVE_MEMORY = "Lower image.size or the batch size"
