# P-CEAD's full sizes, for accelerators.
preset: plain
image:
  size: 1024
  tiling: false
data:
  slides: {tile_size: 1024}
reconstructor:
  kind: gan
  gan:
    filters: [512, 512, 512, 512, 256, 128, 64, 32, 16]
    latent: 512
    epochs: 20
    batch_size: [128, 128, 128, 64, 32, 16, 16, 8, 8]
    share_pass: false
    losses:
      image: {l2: 100}
    mask: {fill: shuffle}
distribution:
  per_position: auto
  blur: 4
  diffuse_weight: 1
