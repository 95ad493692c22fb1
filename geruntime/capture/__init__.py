"""Runs Python code with its array operations compiled, and its meaning unchanged: cells and `jit` functions.

The code and the helpers that it calls are rewritten (`instrument`) to report each operation to an `Interpreter`.
Its `Scheduler` adds what it can to a graph (`PendingWork`) and answers with `Deferred` values. Before any other code
could tell the difference, the graph runs and real arrays take their place.

A call that is one graph and has no other effect needs no interpreter: see `recording`.
"""
