# Frozen DINOv2 features, rebuilt from codebooks of normal ones, at a size chosen for the data.
# It changes nothing: its values are the settings' defaults, which docs/settings.md lists.
