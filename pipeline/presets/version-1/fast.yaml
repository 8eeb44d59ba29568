# The default method on fewer pixels and smaller codebooks.
preset: default
image:
  size: 168
reconstructor:
  codebook:
    size: 3072
    views:
      - {blocks: [3, 4]}
      - {blocks: [5], pool: 3}
    diffuse:
      - {blocks: [5]}
distribution:
  channel_weights: [3, 1]
