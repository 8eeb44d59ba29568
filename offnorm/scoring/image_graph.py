"""From one decoded image to its errors, map and score. Calibration and the export share this graph."""

from collections.abc import Callable

import tensorflow as tf

from offnorm.images import geometry
from offnorm.reconstructors import descriptors
from offnorm.reconstructors.base import TERM_MAPS
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.regions import names_output
from offnorm.scoring.distribution import Distribution
from offnorm.scoring.lesson import PEAKS, Lesson

TILES_AT_ONCE = 8
REASONS = names_output("reason")
NO_LESSON = Lesson()
_BY_CELL = ("errors", TERM_MAPS)
Named = dict[str, tf.Tensor]


def typical_size(frame: Frame) -> tuple[int, int]:
    """The working size of the median training image."""
    with tf.init_scope():
        height, width = geometry.working_size(tf.constant(frame.typical), frame).numpy().tolist()
    return height, width


def typical_cells(frame: Frame) -> list[int]:
    """The rows and columns of its errors."""
    return [side // frame.stride for side in typical_size(frame)]


def reconstruct(trained: Trained, image: tf.Tensor, fold: tf.Tensor | None = None, lesson: Lesson = NO_LESSON) -> Named:
    """Decoded RGB -> the fields of a `Reconstruction` for the whole image, and any descriptors."""
    frame = trained.frame
    working = geometry.fit(image, frame)
    size = tf.shape(working)[:2]
    tile = geometry.tile_size(size, frame)
    corners = geometry.corners(size, tile, frame.stride)
    side = None if frame.flexible else frame.tile

    def run(start: tf.Tensor) -> Named:
        tiles = geometry.cut(working, corners[start : start + TILES_AT_ONCE], tile)
        outputs = trained(tf.ensure_shape(tiles, [None, side, side, frame.channels]), fold)
        return descriptors.of_tiles(lesson.on_tiles(outputs))

    names = descriptors.names_after(trained.graph.reconstruct.structured_outputs)
    found = _in_chunks(run, tf.shape(corners)[0], names + lesson.maps)

    def stitched(maps: tf.Tensor) -> tf.Tensor:
        on_cells = tf.image.resize(maps, tile // frame.stride)
        return geometry.stitch(on_cells, corners // frame.stride, size // frame.stride)

    result = {name: stitched(found[name]) for name in (*_BY_CELL, *lesson.maps) if name in found}
    result |= descriptors.of_image(found)
    if "image" in found:
        result["image"] = geometry.stitch(tf.image.resize(found["image"], tile), corners, size)
    result |= {name: tf.reduce_mean(found[name], 0) for name in ("diffuse", "latent") if name in found}
    return lesson.on_image(result, typical_cells(frame))


def _in_chunks(run: Callable[[tf.Tensor], Named], count: tf.Tensor, names: list[str]) -> Named:
    """A few tiles at a time, so that memory does not grow with the image."""
    shapes = {}  # noted while the loop is traced

    def body(start: tf.Tensor, parts: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
        found = run(start)
        shapes.update({name: [None] * (value.shape.rank - 1) + [value.shape[-1]] for name, value in found.items()})
        written = {name: parts[name].write(start // TILES_AT_ONCE, value) for name, value in found.items()}
        return start + TILES_AT_ONCE, written

    chunks = -(-count // TILES_AT_ONCE)
    empty = {name: tf.TensorArray(tf.float32, chunks, infer_shape=False) for name in names}
    _, parts = tf.while_loop(lambda start, _: start < count, body, (tf.constant(0), empty), parallel_iterations=2)
    return {name: tf.ensure_shape(part.concat(), shapes[name]) for name, part in parts.items()}


def score(trained: Trained, distribution: Distribution, image: tf.Tensor, fold: tf.Tensor | None = None) -> Named:
    """Adds `score` and `anomaly_map` to what `reconstruct` gives."""
    found = reconstruct(trained, image, fold, distribution.lesson)
    return found | judge(distribution, found, trained.frame)


def score_tile(trained: Trained, distribution: Distribution, tile: tf.Tensor) -> Named:
    """Like `score`, of one [height, width, channels] of a static size, without loops or branches."""
    frame, lesson = trained.frame, distribution.lesson
    found = lesson.on_image(descriptors.of_one_tile(lesson.on_tiles(trained(tile[None]))), typical_cells(frame))
    cells = [side // frame.stride for side in tile.shape[:2]]
    found |= {name: tf.image.resize(found[name], cells) for name in _BY_CELL if name in found}
    return found | judge(distribution, found, frame)


def judge(distribution: Distribution, found: Named, frame: Frame) -> Named:
    """What `reconstruct` gives -> `score`, `anomaly_map` and the map of reasons."""
    errors = found["errors"]
    local = distribution.local_score(distribution.distances(errors), frame)
    plain_score = distribution.overall(local, found.get("diffuse"))
    peaks = {PEAKS: distribution.peaks(errors, frame)} if distribution.lesson.confirmed else {}
    image_score = distribution.lesson(plain_score, found | peaks)
    distances, reasons, shortfall = distribution.explained(found, local)
    return {
        "score": image_score,
        "anomaly_map": distribution.anomaly_map(distances, image_score - shortfall, frame),
        REASONS: tf.image.resize(reasons[..., None], typical_cells(frame), "nearest")[..., 0],
    }
