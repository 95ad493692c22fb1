"""Ways to damage bytes, JSON and ONNX models. Each takes a `random.Random`, so a case follows from its number."""

import copy
import math

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from geruntime.graph.op import OPS
from geruntime.onnx.functions import all_nodes
from geruntime.onnx.ops import RULES

EXTREMES = (
    -(2**63), -(2**62), -(2**31), -1000, 33, 64, 65, 1000, 10**6, 2**31 - 1, 2**32, 2**40, 2**44, 2**62, 2**63 - 1,
)  # fmt: skip
FLOATS = (0.0, -1.0, 0.3, 1.0, 2.5, 1e-9, 1e-30, 1e9, 3e38, math.inf, -math.inf, math.nan)
WORDS = (
    "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "constant", "edge", "wrap", "reflect", "nearest", "linear",
    "cubic", "align_corners", "asymmetric", "half_pixel_symmetric", "pytorch_half_pixel", "not_smaller", "floor",
    "ceil", "round_prefer_ceil", "mean", "reverse", "ii,i",
    "tanh", "RIGHT", "DCR", "{0}", "{", "*/", "\0", "é", "..", "n", "?",
)  # fmt: skip
JSON_WORDS = (
    *OPS, "float16", "float64", "int8", "int64", "bool", "complex128", "hifloat8", "ND", "NC1HWC0", "FRACTAL_Z",
    "F32", "U8", "BOOL", "F4", "cuda", "\ud800", *WORDS[-7:], "",
)  # fmt: skip


def integer(random, near=0):
    """Return an integer that is mostly close to `near`, since those get past the first checks."""
    if random.random() < 0.3:
        return random.choice(EXTREMES)
    return max(
        min(random.choice([near, near, 0]) + random.choice([-3, -1, -1, 0, 1, 1, 2, 3]), 2**63 - 1), -(2**63)
    )


def damaged_bytes(random, data, *, within=None):
    """Return `data` cut short, or with bytes changed, dropped or repeated among the first `within`."""
    data = bytearray(data)
    if random.random() < 0.1:
        return bytes(data[: random.randrange(len(data))])
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(min(len(data), within or len(data)))
        flipped, span = data[at] ^ 1 << random.randrange(8), data[at : at + random.randint(1, 16)]
        data[at : at + 1] = random.choice(
            [[flipped]] * 4 + [[random.randrange(256)], [0xFF], [0], [], span, b"9" * 10, b"-"]
        )
    return bytes(data)


def _reorder(random, items):
    """Drop, repeat or move one entry of a list, or of a repeated field."""
    entries = [copy.deepcopy(item) for item in items]
    entry = entries.pop(random.randrange(len(entries)))
    for _ in range(random.choice([0, 0, 1, 1, 2, 2, 40])):
        entries.insert(random.randint(0, len(entries)), copy.deepcopy(entry))
    del items[:]
    items.extend(entries)


# JSON


def _places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if key not in ("origins", "origin", "name", "aliases"):  # many, and nothing follows from them
            yield data, key
            if isinstance(value, dict | list):
                yield from _places(value)


def damage_json(random, data):
    """Change one place in plain data."""
    places = list(_places(data)) or [(data, "key")]
    owner, key = random.choice(places)
    value = owner.get(key) if isinstance(owner, dict) else owner[key]
    if random.random() < 0.15:
        source, its_key = random.choice(places)
        odd = [
            None,
            True,
            1.5,
            [],
            {},
            "text",
            10**400,
            {"symbol": "n"},
            {"quotient": [1, 0]},
            {"formula": 0},
        ]
        owner[key] = copy.deepcopy(random.choice([*odd, source[its_key]]))
    elif isinstance(value, list | dict) and value:
        _reorder(random, value) if isinstance(value, list) else value.pop(random.choice(list(value)))
    elif isinstance(value, str):
        owner[key] = random.choice(JSON_WORDS)
    else:
        owner[key] = integer(random, value if isinstance(value, int) else 0)


# ONNX


def _names(model):
    graph = model.graph
    return [x.name for x in (*graph.input, *graph.initializer)] + [
        x for node in all_nodes(graph.node) for x in node.output
    ]


def _scalar(random, model, field, old):
    if field.type == FieldDescriptor.TYPE_ENUM:
        return random.choice(field.enum_type.values).number
    if isinstance(old, float):
        return random.choice(FLOATS)
    if isinstance(old, int):
        return random.randrange(28) if field.type == FieldDescriptor.TYPE_INT32 else integer(random, old)
    text = random.choice(random.choice([WORDS, _names(model) or WORDS]))
    return text.encode() if isinstance(old, bytes) else text


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if hasattr(value, "extend") else [value]:
                yield from _fields(inner)


def any_field(random, model):
    message, field, value = random.choice(list(_fields(model)))
    is_repeated = hasattr(value, "extend")
    if is_repeated and (field.message_type or random.random() < 0.3):
        _reorder(random, value)
    elif is_repeated:
        at = random.randrange(len(value))
        value[at] = _scalar(random, model, field, value[at])
    elif field.message_type or random.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _scalar(random, model, field, value))


def attribute_value(random, model):
    """Set an attribute that the op may have, keeping the length of a list."""
    node = random.choice([*all_nodes(model.graph.node)])
    allowed = defs.get_schema(node.op_type).attributes if defs.has(node.op_type) else {}
    name = random.choice([entry.name for entry in node.attribute] + sorted(allowed) or ["axis"])
    entry = next((entry for entry in node.attribute if entry.name == name), None)
    kind = entry.type if entry else int(allowed[name].type) if name in allowed else AttributeProto.INT
    entry = entry or node.attribute.add(name=name, type=kind)
    if kind == AttributeProto.INTS:
        entry.ints.extend([] if entry.ints else [1] * random.choice([2, 2, 4]))
        at = random.randrange(len(entry.ints))
        entry.ints[at] = integer(random, entry.ints[at])
    elif kind == AttributeProto.INT:
        entry.i = random.randrange(28) if name == "to" else integer(random, entry.i)
    elif kind == AttributeProto.FLOAT:
        entry.f = random.choice(FLOATS)
    elif kind == AttributeProto.STRING:
        entry.s = random.choice(WORDS).encode()


def weight_value(random, model):
    """Give a weight another element, shape or dtype, with data to match."""
    if model.graph.initializer:
        tensor = random.choice(model.graph.initializer)
        array = numpy_helper.to_array(tensor).copy()
        way = random.random()
        if way < 0.6 and array.size:
            at = random.randrange(array.size)
            number = (
                integer(random, int(array.flat[at])) if array.dtype == np.int64 else random.choice(FLOATS)
            )
            array.flat[at] = np.array(number).astype(array.dtype)
        elif way < 0.9:
            shape = [*array.shape] or [1]
            shape[random.randrange(len(shape))] = random.choice([0, 1, 2, 3, 7, 70])
            array = np.resize(array, random.choice([shape, shape, shape[1:], [1, *shape]]))
        else:
            array = array.astype(random.choice(["int8", "int32", "uint64", "float16", "float64", "bool"]))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def input_type(random, model):
    if model.graph.input:
        declared = random.choice(model.graph.input).type.tensor_type
        way = random.random()
        if way < 0.2 or not declared.shape.dim:
            declared.elem_type = random.randrange(28)
        elif way < 0.4:
            _reorder(random, declared.shape.dim)
        elif way < 0.6:
            random.choice(declared.shape.dim).dim_param = random.choice("nkp")
        else:
            dim = random.choice(declared.shape.dim)
            dim.dim_value = integer(random, dim.dim_value)


def wiring(random, model):
    """Read another value, which may be a later one or the node's own, or move a node."""
    node = random.choice([*all_nodes(model.graph.node)])
    if node.input and random.random() < 0.8:
        node.input[random.randrange(len(node.input))] = random.choice([*_names(model), ""])
    else:
        _reorder(random, model.graph.node)


def another_op(random, model):
    node = random.choice(
        [node for owner in (model.graph, *model.functions) for node in all_nodes(owner.node)]
    )
    if model.functions and random.random() < 0.5:
        node.domain, node.op_type = "my", random.choice(model.functions).name
    else:
        node.domain, _, node.op_type = random.choice(sorted(RULES)).rpartition(".")
        if random.random() < 0.8:
            del node.attribute[:]


def another_opset(random, model):
    model.opset_import[0].version = random.choice([random.randrange(31), integer(random)])


def defined_op(random, model):
    """Add an op that ONNX defines by others, which takes the whole model through its shape inference."""
    model.graph.node.append(helper.make_node("Mish", ["y"], ["activated"]))
    model.graph.output[0].name = "activated"


def filled_weight(random, model):
    """Make a weight a fill of some size, which a few bytes of the file ask for."""
    if model.graph.initializer:
        tensor = random.choice(model.graph.initializer)
        shape, name = [*tensor.dims] or [1], tensor.name
        at = random.randrange(len(shape))
        shape[at] = integer(random, shape[at])
        fill = helper.make_tensor("fill", tensor.data_type, [1], [1])
        model.graph.node.insert(0, helper.make_node("ConstantOfShape", [f"{name} shape"], [name], value=fill))
        tensor.CopyFrom(numpy_helper.from_array(np.array(shape), f"{name} shape"))


def external_data(random, model):
    """Point a weight into the file "weights", which lies beside the model."""
    if model.graph.initializer:
        tensor = random.choice(model.graph.initializer)
        entries = {"location": "weights", "offset": 8, "length": len(tensor.raw_data)}
        key = random.choice(list(entries))
        entries[key] = random.choice([integer(random, 8), integer(random, 8), ".", "absent", *WORDS[-7:], ""])
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))


# The first kind needs a model that is otherwise sound.
VALUE_CHANGES = (attribute_value, attribute_value, weight_value, weight_value, input_type, filled_weight)
STRUCTURE_CHANGES = (any_field, any_field, any_field, wiring, another_op, another_opset, external_data)


def damage_model(random, model):
    """Make up to four changes in an ONNX model."""
    count = random.choice([0, 1, 1, 2, 3])
    with np.errstate(all="ignore"):
        for change in random.choices(VALUE_CHANGES, k=count):
            change(random, model)
    if random.random() < 0.2:
        defined_op(random, model)
    if not count or random.random() < 0.2:
        random.choice(STRUCTURE_CHANGES)(random, model)
