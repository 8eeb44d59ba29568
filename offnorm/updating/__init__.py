"""Changing a trained model without its training data: adapt, learn and recalibrate."""
