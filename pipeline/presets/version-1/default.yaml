# Frozen DINOv2 features, rebuilt from codebooks of normal ones.
image:
  size: 224
reconstructor:
  kind: codebook
  codebook:
    size: 8192
    sample: 80000
    diffuse_spread: 2.5
    doubt_deviations: 1
distribution:
  channel_weights: [2, 1]
  diffuse_weight: 1.5
  # Features already carry their position; statistics for each one made the maps of aligned parts worse.
  per_position: false
