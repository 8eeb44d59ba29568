# The GANomaly form at 64 px, sized for a CPU.
image:
  size: 64
split:
  error_distribution: 0.25
reconstructor:
  kind: gan
  gan:
    filters: [64, 64, 32, 32, 16]
    epochs: [4, 6, 10, 20, 30]
    max_steps: [64, 96, 128, 160, 240]
    errors: [pixel, ssim]
    diffuse: [encoder, critic]
    losses:
      adversarial: 0.02
      image: {l1: 10, l2: 10}
      penalty_every: 8
    mask: {share: 0.2, copies: 4, grid: 8}
    generator: {learning_rate: 5e-3, beta1: 0.5, schedule: cosine}
distribution:
  blur: 1.5
  diffuse_weight: auto
