# For stained tissue: a tile is judged as a whole, in any orientation, against the normal tiles that are most like it.
image:
  size: 168
reconstructor:
  kind: codebook
  codebook:
    views:
      - {blocks: [3, 4], zoom: 0.67}
    diffuse:
      - {blocks: [7], levelled: true}  # which takes most of the stain's strength out
    diffuse_relative: true
    orientations: 3
    poses: [diagonal, mirror]
    size: 2048
    sample: 30000
    screen_deviations: 7
distribution:
  per_position: false
  top_share: 0.03
  combine: soft_maximum
  # Local errors are mostly noise on tissue, so only a blatant one counts, such as a patch of a foreign colour.
  diffuse_weight: 4
