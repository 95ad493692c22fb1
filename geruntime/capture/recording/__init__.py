"""Records a call as one graph and the guards under which it holds, so that later calls can skip Python.

The function runs on stand-ins for all that it can reach: arguments, globals, closures, and whatever those lead to.
What it reads becomes a guard, and its array work a graph. Anything else is declined before it happens. So a recording
has no effect, whether it succeeds or not, and the call can always be made again for real.
"""
