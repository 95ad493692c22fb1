"""Turns a Python loop into a graph, by interpreting its syntax on tracers. None of the user's code is run."""
