"""What every layer uses: errors, limits, text and files."""
