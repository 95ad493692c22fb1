"""The models of one `jit` function or one cell. A graph that is like an earlier one is not compiled again."""

import hashlib
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from geruntime.capture.executing import MAX_KEPT, CompiledGraphs, structure
from geruntime.graph import table
from geruntime.graph.ir import Graph
from geruntime.runtime.definition import Definition
from geruntime.runtime.model import Model
from geruntime.runtime.recent import Recent
from geruntime.runtime.session import Session
from geruntime.tasks.executor import Workspaces


class Models:
    """Models with the options of one definition. They share their arenas."""

    def __init__(self, definition: Definition) -> None:
        self._workspaces: dict[Session | None, Workspaces] = {}
        # These may outlive the function.
        self.model_of = partial(_model_of, replace(definition, source=Graph((), {}, {})), self._workspaces)
        self._recorded: Recent[Hashable, Model] = Recent(MAX_KEPT)
        self.interpreted = CompiledGraphs(self.model_of)

    def recorded(self, graph: Graph) -> Model:
        """Return the model of a graph, which an earlier recording or run may have given as well."""
        constants = hashlib.blake2b()
        for node in graph.nodes:
            if isinstance(node.op, table.Constant):
                constants.update(node.op.value.tobytes())
        # Each run of a cell has a file name of its own.
        places = (
            (node.name, node.origin.op_type, node.origin.scope, node.origin.line) for node in graph.nodes
        )
        key = structure(graph), *places, *graph.outputs, *graph.aliases, constants.digest()
        return self._recorded.get(key, lambda: self.model_of(graph))

    def release_arenas(self) -> None:
        """Free the memory that is kept between runs."""
        for workspaces in self._workspaces.values():
            workspaces.release()


def _model_of(definition: Definition, workspaces: dict[Session | None, Workspaces], graph: Graph) -> Model:
    return Model(replace(definition, source=graph), workspaces)
