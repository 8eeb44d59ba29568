# The default method on fewer pixels and blocks, with smaller codebooks. It finds flaws, and not what is missing.
image:
  size: 182
reconstructor:
  codebook:
    views: [{blocks: [3]}, {blocks: [4]}]
    diffuse: [{blocks: [4]}]
    size: 2048
    sample: 40000
    layout: false
    contents: false
