"""What the operator sees and says."""
