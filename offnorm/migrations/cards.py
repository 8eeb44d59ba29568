"""What no upgrade can give an older model."""

from typing import Any


def why_unchangeable(card: Any, to: str) -> str | None:
    """Release 0.1 exported a graph without its parts. `to` is as in "adapt"; None if the model has what that needs."""
    if not card.offnorm_version.startswith("0.1."):
        return None
    return (
        f"This model is from offnorm {card.offnorm_version}, whose models do not keep what they need to {to}. "
        "Train it again with this release."
    )
