"""A TFX component that takes no time. It is a module of its own, since TFX imports executors by path."""

from tfx.types.standard_artifacts import Schema
from tfx.v1.dsl import components

from offnorm import OffnormError


@components.component
def Note(text: components.Parameter[str], note: components.OutputArtifact[Schema]):
    if not text:
        raise OffnormError("There is no text.")
    with open(f"{note.uri}/note.txt", "w") as file:
        file.write(text)
