"""Writes scheduled kernels as source code."""
