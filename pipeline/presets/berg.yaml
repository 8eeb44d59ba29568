# The Berg form: a generator on random latents, and an encoder that inverts it. Sized for a CPU.
preset: plain
image:
  size: 32
split:
  error_distribution: 0.25
reconstructor:
  kind: gan
  gan:
    form: berg
    filters: [64, 64, 32, 32]
    latent: 64
    epochs: [8, 12, 20, 30]
    max_steps: [64, 96, 160, 240]
    errors: [pixel, ssim]
    losses:
      adversarial: 0
      adversarial_sample: 0.2
      image: {l1: 10, l2: 10}
      sample_latent: {l2: 0.1}
      penalty_every: 4
    mask: {share: 0}
    generator: {learning_rate: 4e-3, beta1: 0.5, schedule: cosine}
    encoder: {learning_rate: 4e-3, beta1: 0.5, schedule: cosine}
    critic: {learning_rate: 2e-3}
distribution:
  per_position: auto
  blur: 1
  diffuse_weight: 0.05
