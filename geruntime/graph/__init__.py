"""The graph IR, the table of ops, tracing of NumPy code, and the reference engine."""
