# A trained decoder of frozen features, after Dinomaly. Meant for a GPU or TPU.
preset: plain
image:
  size: 392
reconstructor:
  kind: decoder
  backbone:
    name: facebook/dinov2-base
  decoder:
    network:
      learning_rate: 2e-3
      beta1: 0.9
      beta2: 0.999
      weight_decay: 1e-4
      schedule: cosine
      warmup: 0.02
      clip_norm: 0.1
training:
  checkpoints: {every_epochs: 0}
  log: {validate_every_epochs: 25}
distribution:
  diffuse_weight: 1
