"""The slide job: from scored tiles to outlines, and their agreement with annotations."""
