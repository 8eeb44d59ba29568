# For stained tissue: a tile is judged as a whole, in any orientation, against the normal tiles that are most like it.
image:
  size: 168
tolerance: {light: 0, colour: 0, move: 0, turn: 0, blur: 0, noise: 0, jpeg: 0}
reconstructor:
  codebook:
    views:
      - {blocks: [3, 4], zoom: 0.67}
    diffuse:
      - {blocks: [7], levelled: true}  # which takes most of the stain's strength out
    diffuse_relative: groups
    orientations: 3
    poses: [diagonal, mirror]
    size: 2048
    sample: 30000
    axes: 128
    layout: false
    contents: false
    doubt_deviations: null
distribution:
  background: 0
  top_share: 0.03
  # Local errors are mostly noise on tissue, so only a blatant one counts, such as a patch of a foreign colour.
  diffuse_weight: 4
threshold:
  paint_defects: false
