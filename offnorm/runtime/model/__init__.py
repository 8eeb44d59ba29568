"""What a model says about itself, and how its score becomes a verdict."""
