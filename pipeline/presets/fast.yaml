# The default method on fewer pixels, with smaller codebooks and without the layout.
image:
  size: 196
reconstructor:
  codebook:
    size: 4096
    sample: 60000
    layout: false
