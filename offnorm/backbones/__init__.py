"""Frozen pretrained networks and where their weights come from. Subclass `Backbone` to plug in your own."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offnorm.backbones.base import Backbone

__all__ = ["Backbone"]


def __getattr__(name: str) -> Any:
    # On demand, since `train` looks for the weights before it imports TensorFlow.
    if name == "Backbone":
        from offnorm.backbones.base import Backbone

        return Backbone
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
