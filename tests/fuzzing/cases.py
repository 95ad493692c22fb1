"""One case of each kind: write a damaged file, load it, and run what loads. Each may raise GeError, and no other."""

import io
import json
import math
import pickle
import signal
import zipfile
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from functools import partial

import numpy as np
import onnx

import geruntime as ge
from geruntime.compiler.options import Options
from geruntime.frontends.cli import main
from geruntime.graph.control import BindSize
from geruntime.graph.dims import Sizes, label_of, symbols_in
from geruntime.graph.feeds import bind_sizes
from geruntime.graph.reference import each_value, run_reference
from geruntime.graph.reference_ops import cast
from geruntime.runtime.definition import Definition
from geruntime.runtime.introspection import definition_of
from geruntime.views.labels import known_shape
from tests.edited_files import edit_model, write_safetensors
from tests.fuzzing import seeds
from tests.fuzzing.mutations import damage_json, damage_model, damaged_bytes, integer
from tests.looping_graphs import every_control_op, random_graph

# A sound file may ask for any amount of work. Past this many elements a model is planned, and not run.
MOST_ELEMENTS_RUN = 300_000


def feeds_for(random, source):
    """Return inputs of the declared types, or None if they are too large."""
    if isinstance(source, ge.Graph):
        declared = {name: (node.dtype, node.shape) for name, node in source.inputs.items()}
    else:
        declared = {
            name: (dtype, (1, 3) if x is None else x) for name, (dtype, x) in source._flat.inputs.items()
        }
    labels = sorted({label for _, shape in declared.values() for dim in shape for label in symbols_in(dim)})
    sizes = Sizes({label: random.choice([2, 2, 3, 1, 0, 5]) for label in labels})
    numbers, feeds = np.random.default_rng(random.getrandbits(32)), {}
    for name, (dtype, shape) in declared.items():
        if len(shape) > 32 or math.prod(max(size, 1) for size in sizes.shape(shape)) > MOST_ELEMENTS_RUN:
            return None
        # Few and exact, so that neither a comparison nor a cast depends on a rounding.
        values = numbers.integers(-1, 4, sizes.shape(shape))
        feeds[name] = cast(np.asarray(values), dtype)
    return feeds


def exercise(random, source, compile):
    """Run a graph on the reference engine, and on the kernels of `compile()` unless that is None."""
    if (feeds := feeds_for(random, source)) is None:
        return
    graph = source if isinstance(source, ge.Graph) else source.specialize(feeds)
    repr(graph)
    calls = {str(node.op) for node in graph.nodes}
    if "onnx.run_number" in calls:  # so that both engines make a first run
        graph = pickle.loads(pickle.dumps(graph))
    own_feeds = {name: feeds[name] for name in graph.inputs}
    sizes = bind_sizes(graph, [array.shape for array in own_feeds.values()])
    is_staged = any(node.op.binds for node in graph.nodes)  # so that to plan it is to run it
    if compile:
        model = compile()
        if not is_staged:
            model.plan(feeds)
    else:
        with suppress(MemoryError):  # compiling would turn it into a GeError
            list(Options().stages(graph))
    if is_too_large(graph, sizes):
        return
    values = {}
    try:
        for node, value in each_value(graph, own_feeds):
            values[node], found = value, zip(map(label_of, node.shape), value.shape, strict=True)
            found = node.op.sizes_from(value) if isinstance(node.op, BindSize) else dict(found)
            if found.keys() - {None, *sizes.values}:
                sizes = Sizes({**found, **sizes.values})
                if is_too_large(graph, sizes):
                    return
            # NumPy cuts a slice short where a kernel would read on.
            assert value.shape == sizes.shape(node.shape), node
    except IndexError:
        if compile:  # which must not read at that index, though it may have no need of it
            model.run(feeds)
        raise
    if compile:
        is_random = "onnx.entropy" in calls
        for result, node in zip(model.run(feeds).values(), graph.outputs.values(), strict=True):
            is_narrowed = bool(definition_of(model).options.precision)
            assert_same(np.asarray(result), values[node], is_narrowed=is_narrowed or is_random)


def is_too_large(graph, sizes):
    shapes = (known_shape(node, sizes) for node in graph.walk())
    return any(
        math.prod(n for n in shape if n and isinstance(n, int)) > MOST_ELEMENTS_RUN for shape in shapes
    )


def assert_same(got, wanted, *, is_narrowed):
    """Loosely, since this looks for values from elsewhere in memory. Other tests hold the accuracy."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    got, wanted = (array.astype(np.complex128) for array in (got, wanted))
    is_finite = np.isfinite(wanted)
    scale = np.abs(wanted[is_finite]).max(initial=1)
    assert is_narrowed or np.allclose(got[is_finite], wanted[is_finite], rtol=0, atol=0.02 * scale), (
        "wrong values"
    )


def onnx_case(random, folder, with_kernels):
    model = onnx.ModelProto()
    model.CopyFrom(random.choice(seeds.ONNX_MODELS))
    if is_structured := random.random() < 0.8:
        damage_model(random, model)
    data = model.SerializeToString()
    (folder / "weights").write_bytes(bytes(200))
    (folder / "model.onnx").write_bytes(data if is_structured else damaged_bytes(random, data, within=1000))
    with stopped_if_endless(2) if b"Loop" in data or b"Scan" in data else nullcontext():
        source = ge.from_onnx(folder / "model.onnx")
        exercise(random, source, (lambda: ge.compile(source)) if with_kernels else None)


def damage_safetensors(random, path):
    """Damage the header's bytes, the header's JSON, or the JSON of a text in its metadata."""
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header, way = json.loads(data[8:end]), random.random()
    if way < 0.3:
        path.write_bytes(damaged_bytes(random, data, within=end))
        return
    notes = header["__metadata__"]
    if way < 0.6 or "geruntime" not in notes:
        damage_json(random, header)
    else:
        damage_json(random, layouts := json.loads(notes["geruntime"]))
        notes["geruntime"] = json.dumps(layouts)
    write_safetensors(path, header, data[end:])


def tensors_case(random, folder, with_kernels):
    ge.save(path := folder / "tensors.safetensors", seeds.tensors())
    damage_safetensors(random, path)
    for tensor in ge.load(path).values():
        assert tensor.numpy().shape == tensor.shape


def damage_description(random, document):
    graph = document.get("graph", document)
    if "requirements" in graph and random.random() < 0.5:
        graph["requirements"] = []  # the reader must find them again
    for _ in range(random.choice([1, 1, 2])):
        damage_json(random, graph if random.random() < 0.9 else document)


def model_case(random, folder, with_kernels):
    """Mostly an edit with a checksum to match, since the checksum stops every other."""
    path = folder / "model.ge"
    ge.Model(Definition(ge.from_onnx(random.choice(seeds.ONNX_MODELS)), Options(), "cpu", None)).save(path)
    if random.random() < 0.1:
        damage_safetensors(random, path)
    else:
        edit_model(path, path, lambda document: damage_description(random, document))
    model = ge.load_model(path)
    source = definition_of(model).source
    with stopped_if_endless(2) if getattr(source, "depth", 0) else nullcontext():
        exercise(random, source, lambda: model)


class _OutOfTimeError(Exception):
    pass


@contextmanager
def stopped_if_endless(seconds=0.2):
    """Stop a loop as Ctrl-C would. One that cannot be stopped takes the case past its time."""

    def stop(*_):
        raise _OutOfTimeError

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        with suppress(_OutOfTimeError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def rewire_a_body(random, document):
    """Make one operand or output in some body another value, as often as not of the same op."""
    bodies = [document["graph"]]
    for graph in bodies:
        bodies += [
            x for node in graph["nodes"] for x in node.values() if isinstance(x, dict) and "nodes" in x
        ]
    nodes = (body := random.choice(bodies[1:]))["nodes"]
    uses = random.choice([body["outputs"], *(node["inputs"] for node in nodes if node["inputs"])])
    at = random.randrange(len(uses))
    alike = [number for number, node in enumerate(nodes) if node["op"] == nodes[uses[at]]["op"]]
    uses[at] = random.choice(alike) if random.random() < 0.5 else random.randrange(uses[at] + 1)


def loops_case(random, folder, with_kernels):
    path = folder / "loops.ge"
    graph = every_control_op() if random.random() < 0.6 else random_graph(random.randrange(4), side=3)
    ge.Model(Definition(graph, Options(), "cpu", None)).save(path)
    edit_model(path, path, partial(random.choice([damage_description, rewire_a_body]), random))
    model = ge.load_model(path)
    graph = definition_of(model).source
    if (feeds := feeds_for(random, graph)) is None:
        return
    if "ends" in feeds and feeds["ends"].ndim:
        feeds["ends"].sort()
    if is_too_large(graph, model.plan(feeds).sizes):
        return
    with stopped_if_endless():
        results = model.run({name: np.array(x) for name, x in feeds.items()})
        for name, wanted in run_reference(graph, feeds).items():
            assert_same(
                np.asarray(results[name]), wanted, is_narrowed=bool(definition_of(model).options.precision)
            )


def npy_bytes(random):
    header = {"descr": "<f4", "fortran_order": False, "shape": [2, 6]}
    if random.random() < 0.6:
        header |= random.choice([
            {"shape": [integer(random, 2), random.choice([6, 0])]},
            {"descr": random.choice(["O", ">f4", "V4", "U1", "M8[s]", "f16", "V0", "(2,)f2", [("a", "f4")], ()])},
            {random.choice(list(header)): random.choice([None, True, [], [[]], "text", [1] * 70, [True]])},
        ])  # fmt: skip
    header["shape"] = tuple(header["shape"]) if isinstance(header["shape"], list) else header["shape"]
    text = f"{header}\n".encode()
    data = b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + np.ones(12, np.float32).tobytes()
    return damaged_bytes(random, data, within=10 + len(text)) if random.random() < 0.4 else data


def numpy_case(random, folder, with_kernels):
    net = '<ir_version: 10, opset_import: ["": 20]> g (float[n, 6] x) => (y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(net), folder / "net.onnx")
    path = folder / random.choice(["x.npy", "x.npz"])
    if path.suffix == ".npy":
        path.write_bytes(npy_bytes(random))
    else:
        method = random.choice(
            [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
        )
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(zipfile.ZipInfo("x.npy"), npy_bytes(random), method)
        if random.random() < 0.7:
            path.write_bytes(damaged_bytes(random, path.read_bytes()))
    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        status = main(["run", str(folder / "net.onnx"), str(path)])
    if status:
        assert "input" in said.getvalue() or path.name in said.getvalue(), said.getvalue()
        raise ge.GeError(said.getvalue())


KINDS = {
    "onnx": onnx_case,
    "model": model_case,
    "loops": loops_case,
    "tensors": tensors_case,
    "numpy": numpy_case,
}
