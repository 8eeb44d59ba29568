# The default method with a finer size on offer, and with larger codebooks, which leave more room for turned copies.
choose:
  sizes: [224, 280, 448]
reconstructor:
  codebook:
    size: 16384
    sample: 200000
