"""Prepares the same work for each library. Every function returns a call that takes no arguments."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np

import geruntime as ge


def library(module, **extra):
    names = ("tanh", "sqrt", "exp", "log", "amax", "concatenate", "moveaxis")
    return SimpleNamespace(**{name: getattr(module, name) for name in names}, **extra)


def astype_float32(x):
    return x.astype(np.float32, order="C") if isinstance(x, np.ndarray) else x.astype(np.float32)


def ort_session(model, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def on_geruntime(workload, inputs, threads):
    ge.set_num_threads(threads)
    xp = library(np, erf=ge.ops.erf, to_float32=astype_float32)
    return partial(ge.jit(lambda *arrays: workload.function(xp, *arrays), strict=True), *inputs.values())


def on_numpy(workload, inputs, threads):
    from scipy.special import erf

    return partial(workload.function, library(np, erf=erf, to_float32=astype_float32), *inputs.values())


def onnx_model(inputs, body):
    """Return the model whose graph, in ONNX's text form, goes from `inputs` to y, or to y and z."""
    import onnx.parser

    types = {"float32": "float", "uint8": "uint8"}
    signature = ", ".join(f"{types[x.dtype.name]}{list(x.shape)} {name}" for name, x in inputs.items())
    outputs = "float[] y, float[] z" if " z = " in body else "float[] y"
    header = '<ir_version: 10, opset_import: ["": 23]>'
    return onnx.parser.parse_model(f"{header} work ({signature}) => ({outputs}) {{ {body} }}")


def on_ort(workload, inputs, threads):
    return partial(
        ort_session(onnx_model(inputs, workload.onnx).SerializeToString(), threads).run, None, inputs
    )


def on_jax(workload, inputs, threads):
    import jax

    xp = library(jax.numpy, erf=jax.lax.erf, to_float32=astype_float32)
    compiled, arrays = jax.jit(partial(workload.function, xp)), jax.device_put(list(inputs.values()))
    return lambda: jax.block_until_ready(compiled(*arrays))


def on_torch_compile(workload, inputs, threads):
    import torch

    torch.set_num_threads(threads)
    torch.compiler.reset()
    xp = library(torch, erf=torch.erf, to_float32=lambda x: x.contiguous().float())
    compiled = torch.compile(partial(workload.function, xp), dynamic=False)
    return partial(compiled, *map(torch.from_numpy, inputs.values()))


def on_numexpr(workload, inputs, threads):
    import numexpr

    if workload.numexpr is None:
        return None
    numexpr.set_num_threads(threads)
    scalars = {"p": np.float32(math.sqrt(2 / math.pi)), "q": np.float32(0.044715)}
    return partial(numexpr.evaluate, workload.numexpr, inputs | scalars)


PEERS = {
    "NumPy": on_numpy,
    "ONNX Runtime": on_ort,
    "JAX": on_jax,
    "torch.compile": on_torch_compile,
    "numexpr": on_numexpr,
}
