"""What errors look like on normal images, and the thresholds that follow."""
