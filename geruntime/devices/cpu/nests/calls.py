"""The rules for ops that other libraries compute elsewhere: draws and linear systems."""

from geruntime.core.dtypes import INT64
from geruntime.devices.cpu.nests import values
from geruntime.devices.cpu.nests.code import Code, Term, as_dim, c_type
from geruntime.devices.cpu.nests.rules import rule
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Uniform, Value
from geruntime.graph import draws, table
from geruntime.graph.ir import Node


def _call(code: Code, function: str, result: str, state: Term, *arguments: tuple[str, Term]) -> str:
    """Return a call of one of NumPy's functions, with arguments of these types. Its address is an argument."""
    types = ", ".join(["void *", *(type_ for type_, _ in arguments)])
    code.definitions[f"typedef {result} ge_{function}({types});"] = None
    name = code.argument(
        function, f"ge_{function} *", draws.address_of(function), form="(void *){}", prefix="draw"
    )
    return f"{name}({', '.join([f'(void *){state}', *(str(term) for _, term in arguments)])})"


@rule(draws.Draw)
def _draw(scope: Scope, node: Node, op: draws.Draw) -> Value:
    code, (state, *parameters), shape = scope.code, node.inputs, scope.code.shape(node.shape)
    last: dict[str, list[tuple[str, Term]]] = {
        "integers": [("uint64_t", 0), ("bool", "false")],
        "binomial": [("void *", f"(int64_t[{draws.BINOMIAL_WORDS}]){{0}}")],
    }

    def one(code: Code, address: Term, *terms: Term) -> Term:
        typed = [(c_type(x.dtype), term) for x, term in zip(parameters, terms, strict=True)]
        function = draws.METHODS[op.method].function
        return code.define(
            node.dtype, _call(code, function, c_type(node.dtype), address, *typed, *last.get(op.method, ()))
        )

    drawn = values.combined(node.dtype, shape, one, [scope[x] for x in (state, *parameters)])
    if drawn.is_single:
        return Uniform(node.dtype, shape, drawn.at(code, drawn.origin))
    result = values.temporary(code, node.dtype, shape)
    with code.each(shape) as index:
        result.put(code, index, drawn.at(code, index))
    return result


@rule(draws.Shuffle)
def _shuffle(scope: Scope, node: Node, op: draws.Shuffle) -> Value:
    code, (state, source) = scope.code, node.inputs
    x = scope.claim(source)
    with code.each((x.shape[0] - 1,)) as (k,):
        last = x.shape[0] - 1 - k
        call = _call(code, "random_interval", "int64_t", scope.term(state), ("int64_t", last))
        other = as_dim(code.define(INT64, call))
        at_last, at_other = x.at(code, (last,)), x.at(code, (other,))
        x.put(code, (last,), at_other)
        x.put(code, (other,), at_last)
    return x


@rule(table.Solve)
def _solve(scope: Scope, node: Node, op: table.Solve) -> Value:
    code = scope.code
    a, x = (values.copied(code, scope[source]) for source in node.inputs)
    code.includes.add("solve.h")
    n, columns = x.shape
    scope.bounds.forbid(f"!ge_solve({a.pointer}, {x.pointer}, {n}, {columns})", node)
    code.write(*([] if isinstance(n, int) else [f"self.work += {n * n * n};"]))
    return x
