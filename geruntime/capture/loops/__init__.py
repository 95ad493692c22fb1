"""Runs the loops of cells and `jit` functions as graphs, wherever `tracing.staging` can make one and that pays.

`rewriting` has each loop ask `Loops` for its items. Its `Site` makes as many trips as it can in a graph (`runs`),
gives the user's variables their values (`frames`), and hands out only the items whose trips Python has to make.
"""
