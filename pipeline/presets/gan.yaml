# The GANomaly form at 64 px, sized for a CPU.
preset: plain
image:
  size: 64
split:
  error_distribution: 0.25
reconstructor:
  kind: gan
  gan:
    epochs: [4, 6, 10, 20, 30]
    max_steps: [64, 96, 128, 160, 240]
    errors: [pixel, ssim]
    diffuse: [encoder, critic]
    losses:
      adversarial: 0.02
      image: {l1: 10, l2: 10}
      penalty_every: 8
    mask: {copies: 4}
    generator: {learning_rate: 5e-3, beta1: 0.5, schedule: cosine}
distribution:
  per_position: auto
  blur: 1.5
  diffuse_weight: auto
