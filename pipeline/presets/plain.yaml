# For a reconstructor of your own, and the base of those that train a network: no tolerance, and a plain score.
image:
  size: 224
tolerance: {light: 0, colour: 0, move: 0, turn: 0, blur: 0, noise: 0, jpeg: 0}
distribution:
  background: 0
  top_share: 0.01
  combine: mean
  diffuse_weight: 1.5
threshold:
  paint_defects: false
