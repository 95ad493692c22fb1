"""The C of one element: loads, stores, casts and the elementwise functions.

A function that is not listed here is computed in one lane of its vector C.
"""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from geruntime.codegen import vocabulary
from geruntime.core.dtypes import BOOL, FLOAT32, INT64, DType
from geruntime.devices.cpu.nests.code import Code, Term, as_dim, c_type, operand
from geruntime.graph import dims
from geruntime.graph.dims import Dim
from geruntime.graph.reference_ops import is_narrow
from geruntime.graph.table import OPERAND_NAMES, Function


def _calls(names: str, form: str) -> dict[str, str]:
    """Return forms that call a function with all the operands. The C library spells arcsin as asin."""
    return {name: form.replace("#", name.replace("arc", "a")) + "({all})" for name in names.split()}


_ANY = {
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "negative": "-{0}",
    "equal": "{0} == {1}", "not_equal": "{0} != {1}", "less": "{0} < {1}", "less_equal": "{0} <= {1}",
}  # fmt: skip
_WHOLE = _ANY | {
    "bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}", "invert": "~{0}",
    "absolute": "{0}", "sign": "({0} > 0) - ({0} < 0)",
    **_calls("maximum fmax", "GE_LARGER"), **_calls("minimum fmin", "GE_SMALLER"),
}  # fmt: skip
_INTEGER_CALLS = "floor_divide remainder fmod left_shift right_shift power"
_ANALYTIC = "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
_REAL = "exp2 expm1 log2 log10 log1p cbrt erf erfc arctan2 hypot floor ceil trunc rint copysign fmod"

# By kind of dtype. {f} is the C library's suffix for float, and {type} the dtype's name.
_FORMS = {
    "b": _WHOLE | {"add": "{0} | {1}", "multiply": "{0} & {1}", "invert": "!{0}"},
    "u": _WHOLE | _calls(_INTEGER_CALLS, "ge_#_unsigned"),
    "i": _WHOLE
    | _calls(_INTEGER_CALLS, "ge_#_signed")
    | _calls("add_overflows subtract_overflows multiply_overflows", "ge_#")
    | {"absolute": "{0} < 0 ? -{0} : {0}"},
    "f": _ANY
    | _calls(f"{_ANALYTIC} {_REAL}", "#{f}")
    | _calls("isnan isinf isfinite signbit", "#")
    | _calls("maximum minimum fmax fmin sign remainder floor_divide", "ge_#_{type}")
    | {"divide": "{0} / {1}", "absolute": "fabs{f}({all})", "power": "pow{f}({all})"},
    "c": _ANY
    | _calls(_ANALYTIC, "__builtin_c#{f}")
    | _calls("multiply divide absolute conjugate join_parts isnan isinf isfinite", "ge_#_{type}"),
}

# A polynomial with more terms, factors or digits than this gets a variable.
_MOST_FACTORS, _LARGEST_SCALE = 5, 1 << 20


def has_c(op: Function, dtype: DType) -> bool:
    """Tell whether a nest can compute `op` on operands of `dtype`."""
    return dtype.kind != "c" or op.name in _FORMS["c"]


def apply(code: Code, op: Function, dtype: DType, *operands: Term) -> Term:
    """Return the value of a function on operands of `dtype`."""
    if dtype is INT64 and op.name in ("add", "subtract", "multiply", "negative"):
        return _polynomial(code, op.name, *map(as_dim, operands))
    result = BOOL if op.is_predicate else dtype
    return code.define(result, _rounded(code, result, expression(code, op, dtype, operands)))


def expression(code: Code, op: Function, dtype: DType, operands: Sequence[Term]) -> str:
    """Return the C of a function, before a narrow float is rounded."""
    dtype, listed = FLOAT32 if is_narrow(dtype) else dtype, ", ".join(map(str, operands))
    if op.expression is not None:
        return f"{_users_function(code, op, dtype)}({listed})"
    if op.name in ("floor_divide", "remainder") and dtype.kind == "i" and _is_argument(code, operands[1]):
        divisor = code.once(("divisor", operands[1]), "ge_divisor", f"ge_divisor_of({operands[1]})", "d")
        return f"ge_{op.name}_by({operands[0]}, {divisor})"
    if form := _FORMS[dtype.kind].get(op.name):
        suffix = "f" if c_type(dtype).startswith("float") else ""
        return form.format(*map(operand, operands), all=listed, f=suffix, type=dtype.name)
    code.includes.add(vocabulary.op_header(op, dtype))
    register = vocabulary.register(dtype)
    return f"ge_{op.name}_{register}({', '.join(f'ge_splat_{register}({x})' for x in operands)})[0]"


def _polynomial(code: Code, name: str, a: Dim, b: Dim = 0) -> Dim:
    value = a + b if name == "add" else a - b if name == "subtract" else a * b if name == "multiply" else -a
    terms = value.terms if isinstance(value, dims.Expr) else [((), value)]
    is_long = sum(len(factors) for factors, _ in terms) > _MOST_FACTORS
    return code.integer(value) if is_long or any(abs(scale) > _LARGEST_SCALE for _, scale in terms) else value


def _is_argument(code: Code, term: Term) -> bool:
    return str(term) in code.fixed


def _users_function(code: Code, op: Function, dtype: DType) -> str:
    parameters = ", ".join(f"{c_type(dtype)} {name}" for name in OPERAND_NAMES[: op.arity])
    rest = f"({parameters}) {{\n    return ({op.expression});\n}}"
    name = f"ge_user_{sha256(rest.encode()).hexdigest()[:8]}"
    code.includes.add("tgmath.h")
    code.definitions[f"static inline {c_type(dtype)} {name}{rest}"] = None
    return name


def _rounded(code: Code, dtype: DType, value: str, register: str = "f32") -> str:
    if not is_narrow(dtype):
        return value
    code.includes.add(vocabulary.format_header(dtype))
    return f"ge_{dtype.name}_from_{register}(ge_splat_{register}({value}))[0]"


def cast(code: Code, x: Term, source: DType, dtype: DType) -> Term:
    """Convert as the op `cast` does."""
    if source is dtype or (x in (0, 1) and dtype.kind in "biu"):
        return x
    if source is BOOL and dtype is INT64:
        return dims.symbol(str(x))
    value = str(x)
    if source.kind == "c" and dtype.kind not in "bc":
        value = f"__real__ {value}"
    if is_narrow(dtype):
        value = _rounded(code, dtype, value, {"i": "i64", "u": "u64"}.get(source.kind, "f64"))
    elif source.kind in "fc" and dtype.kind in "iu":
        name = dtype.name.upper()
        low = f"{name}_MIN" if np.iinfo(dtype.numpy).min else "0"
        value = f"GE_SATURATE({c_type(dtype)}, {value}, {low}, {name}_MAX)"
    return code.define(dtype, value)


def load(code: Code, dtype: DType, element: str) -> Term:
    """Read an element of an array."""
    if is_narrow(dtype):
        code.includes.add(vocabulary.format_header(dtype))
        element = f"ge_load_splat_{dtype.name}(&{element})[0]"
    return code.define(dtype, element)


def store(code: Code, dtype: DType, element: str, value: Term) -> None:
    """Write an element of an array."""
    if is_narrow(dtype):
        code.includes.add(vocabulary.format_header(dtype))
        code.write(f"ge_store_{dtype.name}(&{element}, ge_splat_f32({value}), 1);")
    else:
        code.write(f"{element} = {value};")
