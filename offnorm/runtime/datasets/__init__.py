"""Which images of a folder or a manifest are good, which are bad, and which are in doubt."""
