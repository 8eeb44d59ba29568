"""A trained reconstructor on disk: a SavedModel and a description. Reading it needs none of its code."""

from typing import Any, ClassVar

import tensorflow as tf

from offnorm.base import files
from offnorm.data.grouping import Grouping
from offnorm.engine import graphs
from offnorm.migrations.stored import Stored
from offnorm.reconstructors.base import ChannelRule, Reconstruction, Reconstructor, Term
from offnorm.runtime.model.frame import Frame

GRAPH = "graph"


class Description(Stored):
    FILE: ClassVar[str] = "reconstructor.json"

    kind: str
    frame: Frame
    distance: ChannelRule
    folds: int = 0
    grouping: Grouping | None = None
    latent_size: int = 0
    diffuse_parts: list[str] = []
    terms: list[Term] = []
    suspects: list[str] = []


def suspect_file(folder: str, rank: int) -> str:
    """Where the image `Description.suspects[rank]` lies, if it is among the first few."""
    return files.join(folder, "suspects", str(rank))


def fingerprint(folder: str) -> bytes:
    """Differs between any two stored reconstructors. The index has a checksum of every variable."""
    names = (Description.FILE, f"{GRAPH}/variables/variables.index")
    return b"".join(files.read(files.join(folder, name)) for name in names)


def save(reconstructor: Reconstructor, description: Description, folder: str) -> None:
    frame = description.frame
    side = None if frame.flexible else frame.tile
    tiles = tf.TensorSpec([None, side, side, frame.channels])

    def named(result: Reconstruction | tf.Tensor) -> dict[str, tf.Tensor]:
        return (result if isinstance(result, Reconstruction) else Reconstruction(result)).named()

    def traced(function: Any, *specs: tf.TensorSpec) -> Any:
        # AutoGraph is left on for users' classes, which may branch on tensors; ours have no need to wait for it.
        ours = type(reconstructor).__module__.startswith("offnorm.")
        return tf.function(function, autograph=not ours).get_concrete_function(*specs)

    functions = {"reconstruct": traced(lambda x: named(reconstructor.reconstruct(x)), tiles)}
    if description.folds:
        fold = tf.TensorSpec([], tf.int64)
        functions["held_out"] = traced(lambda x, f: named(reconstructor.reconstruct_held_out(x, f)), tiles, fold)
    if description.latent_size:
        functions["generate"] = traced(
            lambda z: reconstructor.generate(z), tf.TensorSpec([None, description.latent_size])
        )
    graphs.save(files.join(folder, GRAPH), functions, adaptable=reconstructor.adaptable())
    description.save(folder)


class Trained:
    """The reconstructor that is stored in `folder`. An exported model passes its own `graph`, which holds it too."""

    def __init__(self, folder: str, graph: Any = None) -> None:
        self.description = Description.load(folder)
        self.graph = graph or graphs.load(files.join(folder, GRAPH))

    @property
    def frame(self) -> Frame:
        return self.description.frame

    @property
    def adaptable(self) -> dict[str, tf.Variable]:
        return dict(getattr(self.graph, "adaptable", {}))

    def __call__(self, tiles: tf.Tensor, fold: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        return self.graph.reconstruct(tiles) if fold is None else self.graph.held_out(tiles, fold)
