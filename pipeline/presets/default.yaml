# Frozen DINOv2 features, rebuilt from codebooks of normal ones, at a size chosen for the data.
image:
  size: auto
tolerance:
  light: 15%
  colour: 5%
  move: 2.5%
  turn: 2.5
  blur: 0.12%
  noise: 0.8%
  jpeg: 75
reconstructor:
  kind: codebook
  codebook:
    views:
      - {blocks: [3, 4]}
      - {blocks: [5, 6]}
    diffuse:
      - {blocks: [5, 6]}
    size: 8192
    sample: 80000
    diffuse_spread: 2.5
    poses: auto
    layout: auto
    screen_deviations: 7
    doubt_deviations: 3
distribution:
  # Features already carry their position, and the layout has statistics for each one.
  per_position: false
  map_weights: [3, 1]  # the earlier blocks give sharper outlines
  background: 0.6
  top_share: 0.003
  combine: soft_maximum
  diffuse_weight: auto
threshold:
  paint_defects: true
