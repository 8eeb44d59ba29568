"""The DAG, its presets, its runners and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offnorm.pipeline.dag import create_pipeline
    from offnorm.pipeline.settings import load_config

__all__ = ["create_pipeline", "load_config"]


def __getattr__(name: str) -> Any:
    # On demand, since `offnorm --help` must not wait for TFX.
    if name == "create_pipeline":
        from offnorm.pipeline.dag import create_pipeline

        return create_pipeline
    if name == "load_config":
        from offnorm.pipeline.settings import load_config

        return load_config
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
