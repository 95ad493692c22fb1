"""The copy operator: casts, transposes, blocked layouts and batched copies."""
