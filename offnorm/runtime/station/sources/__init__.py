"""Where a camera's frames come from."""
