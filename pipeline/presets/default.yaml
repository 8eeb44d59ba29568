# Frozen DINOv2 features, rebuilt from codebooks of normal ones.
image:
  size: 224
split:
  # Small, since cross-fitting lets the training images calibrate too.
  error_distribution: 0.03
  threshold: 0.03
reconstructor:
  kind: codebook
  codebook:
    size: 8192
    sample: 80000
distribution:
  channel_weights: [2, 1]
  diffuse_weight: 1.5
  # Features already carry their position; statistics for each one made the maps of aligned parts worse.
  per_position: false
