"""The default reconstructor: frozen features, rebuilt from codebooks of normal ones."""
