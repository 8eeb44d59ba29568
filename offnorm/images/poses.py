"""The eight ways to lay a picture down, by the names that settings and reports give them."""

import tensorflow as tf

# Whether rows and columns are swapped first, and which of the two are then reversed. The first four differ most in
# the direction of a texture.
_WAYS = {
    "upright": (False, ()),
    "diagonal": (True, ()),
    "mirror": (False, (2,)),
    "right": (True, (2,)),
    "flip": (False, (1,)),
    "left": (True, (1,)),
    "half": (False, (2, 1)),
    "antidiagonal": (True, (2, 1)),
}
POSES = tuple(_WAYS)
UPRIGHT = POSES[0]


def posed(tiles: tf.Tensor, name: str) -> tf.Tensor:
    """[batch, height, width, channels], turned or mirrored."""
    swapped, reversed_axes = _WAYS[name]
    return tf.reverse(tf.transpose(tiles, [0, 2, 1, 3]) if swapped else tiles, list(reversed_axes))
