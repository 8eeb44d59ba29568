# The default method on fewer pixels, with smaller codebooks.
image:
  size: 196
reconstructor:
  codebook:
    size: 2048
    sample: 40000
    layout_size: 64
