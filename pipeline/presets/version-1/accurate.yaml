# The default method with a sharper look and a deeper one, which also learns each image flipped and turned.
preset: default
image:
  size: 280
reconstructor:
  codebook:
    size: 12288
    sample: 120000
    views:
      - {blocks: [3, 4]}
      - {blocks: [5, 6], pool: 3, zoom: 0.7}
    diffuse:
      - {blocks: [6], zoom: 0.7}
      - {blocks: [7], zoom: 0.7}
    diffuse_neighbours: 64
    diffuse_spread: 1
    orientations: 4
    # Doubting a rare but normal image costs accuracy, so this preset trusts the data but for blatant defects.
    screen_deviations: 8
    doubt_deviations: null
distribution:
  channel_weights: [6, 1]
  diffuse_weight: 5
