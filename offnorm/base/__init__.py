"""What every layer uses: errors, limits, text, files, and stored documents with their migrations."""
