# The default method with a second, deeper look at the image with its contrast levelled, and larger codebooks.
preset: default
image:
  size: 280
reconstructor:
  codebook:
    size: 12288
    sample: 120000
    views:
      - {blocks: [3, 4]}
      - {blocks: [6, 7, 8], pool: 3, zoom: 0.7, levelled: true}
    diffuse:
      - {blocks: [7], zoom: 0.7, levelled: true}
      - {blocks: [8], zoom: 0.7, levelled: true}
    diffuse_neighbours: 64
distribution:
  channel_weights: [3, 1]
  diffuse_weight: 3
