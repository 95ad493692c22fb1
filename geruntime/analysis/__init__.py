"""Measurements of models and tensors."""
