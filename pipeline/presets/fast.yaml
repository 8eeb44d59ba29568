# The default method on fewer pixels, with smaller codebooks and without the layout.
image:
  size: 182
reconstructor:
  codebook:
    size: 2048
    sample: 40000
    layout: false
