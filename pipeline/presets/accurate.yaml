# The default method with three looks at each image: a sharper one, a deeper one, and one with its contrast levelled.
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
      - {blocks: [7, 8], zoom: 0.7, levelled: true}
    diffuse_neighbours: 48
    # Leaving out a rare but normal image costs accuracy, so only blatant ones go.
    screen_deviations: 5
distribution:
  channel_weights: [4, 1]
  diffuse_weight: 4
