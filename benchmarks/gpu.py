"""Times copies, fused kernels, uploads and MiniLM on an NVIDIA GPU, beside PyTorch, and prints Markdown tables."""

import argparse
import os
import time
from functools import partial

import numpy as np
import torch
from harness import figure, measure, table

import geruntime as ge

rng = np.random.default_rng(0)
# Calls only queue work, so a timing is of this many in a row and a wait for the last.
CALLS = 20


def microseconds(contenders, calls=CALLS):
    def repeated(call):
        for _ in range(calls):
            call()
        torch.cuda.synchronize()

    times = measure({name: partial(repeated, call) for name, call in contenders.items()}, idle_seconds=0)
    return {name: seconds / calls * 1e6 for name, seconds in times.items()}


def on_both(array):
    return ge.tensor(array, device="cuda"), torch.from_numpy(array).cuda()


def against_a_copy(name, nbytes, ours, theirs):
    """Return a row for work that reads and writes `nbytes` in all."""
    source, destination = (
        torch.randint(256, (nbytes // 2,), dtype=torch.uint8, device="cuda") for _ in range(2)
    )
    times = microseconds({"limit": partial(destination.copy_, source), "ours": ours, "theirs": theirs})
    return [name, *map(figure, times.values()), f"{times['ours'] / times['limit']:.2f}"]


def copies():
    cases = [
        ((8192, 8192), "float32", "bfloat16", (0, 1)),
        ((8192, 8192), "float32", "float8_e4m3fn", (0, 1)),
        ((8192, 8192), "float32", "float32", (1, 0)),
        ((8191, 8193), "float32", "float32", (1, 0)),
        ((512, 256, 512), "float32", "float32", (2, 1, 0)),
        ((64, 64, 112, 112), "float16", "float16", (0, 3, 2, 1)),
    ]
    for shape, source, target, order in cases:
        ours, theirs = on_both(rng.standard_normal(shape, np.float32).astype(source))
        ours, theirs = ours.transpose(order), theirs.permute(order)
        result = ge.empty(ours.shape, target, device="cuda")
        expected = torch.empty(ours.shape, dtype=getattr(torch, target), device="cuda")
        calls = partial(ge.copy, result, ours), partial(expected.copy_, theirs)
        for call in calls:
            call()
        assert torch.equal(torch.from_dlpack(result.view("uint8")), expected.view(torch.uint8))
        name = f"{'×'.join(map(str, shape))} {source} → {target}, perm {''.join(map(str, order))}"
        yield against_a_copy(name, ours.nbytes + result.nbytes, *calls)


def layer_norm(x, gain, bias):
    d = x - x.mean(axis=-1, keepdims=True)
    return d / np.sqrt((d * d).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias


def softmax(x, gain, bias):
    return ge.ops.softmax(x)


def gelu(x, gain, bias):
    h = x + bias
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def kernels():
    functional = torch.nn.functional
    peers = {
        layer_norm: lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        softmax: lambda x, gain, bias: functional.softmax(x, -1),
        gelu: lambda x, gain, bias: functional.gelu(x + bias, approximate="tanh"),
    }
    for rows, columns in (65536, 1024), (65537, 1001):
        arrays = [rng.standard_normal(shape, np.float32) for shape in ((rows, columns), columns, columns)]
        ours, theirs = zip(*map(on_both, arrays), strict=True)
        for function, peer in peers.items():
            calls = partial(ge.jit(function, device="cuda", strict=True), *ours), partial(peer, *theirs)
            torch.testing.assert_close(torch.from_dlpack(calls[0]()), calls[1](), rtol=1e-4, atol=1e-4)
            yield against_a_copy(f"{rows}×{columns} {function.__name__}", 2 * ours[0].nbytes, *calls)


def cliffs():
    """Work that is easy to leave to one thread, or to a call for each matrix."""

    def attention(q, k):
        q, k = (x.reshape(8, 128, 12, 32).swapaxes(1, 2) for x in (q, k))
        return q @ k.swapaxes(2, 3)

    cases = {
        "cumsum of 2²⁴": (lambda x: x.cumsum(0), [(1 << 24,)]),
        "cumsum along 4096×4099": (lambda x: x.cumsum(1), [(4096, 4099)]),
        "cumsum down 4096×4099": (lambda x: x.cumsum(0), [(4096, 4099)]),
        "a[:, ::2] @ b, 2048³": (lambda a, b: a[:, ::2] @ b, [(2048, 4096), (2048, 2048)]),
        "attention scores, 8×12 heads": (attention, [(8, 128, 384)] * 2),
        "x * 2 + 1 on 16 elements": (lambda x: x * 2 + 1, [(16,)]),
    }
    for name, (function, shapes) in cases.items():
        # Small integers, whose sums are exact in any order.
        arrays = [rng.integers(-1, 2, shape).astype(np.float32) for shape in shapes]
        ours, theirs = zip(*map(on_both, arrays), strict=True)
        calls = (
            partial(ge.compile(ge.trace(function, *arrays), device="cuda"), *ours),
            partial(function, *theirs),
        )
        assert torch.equal(torch.from_dlpack(calls[0]()), calls[1]())
        yield against_pytorch(name, *calls, CALLS)


def against_pytorch(name, ours, theirs, calls):
    times = microseconds({"ours": ours, "theirs": theirs}, calls)
    return [name, *map(figure, times.values()), f"{times['theirs'] / times['ours']:.2f}"]


def uploads():
    for count, kib in (256, 4), (64, 1024), (37, 301):
        arrays = [rng.integers(0, 256, kib << 10, np.uint8) for _ in range(count)]
        tensors = list(map(torch.from_numpy, arrays))
        assert all(map(np.array_equal, arrays, (x.numpy() for x in ge.to_device(arrays, "cuda"))))
        theirs = partial(lambda tensors: [tensor.cuda() for tensor in tensors], tensors)
        yield against_pytorch(
            f"upload {count} × {kib} KiB, pageable", partial(ge.to_device, arrays, "cuda"), theirs, 1
        )


def minilm(path):
    from huggingface_hub import hf_hub_download
    from transformers import BertConfig, BertModel

    graph = ge.from_onnx(path or hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    start = time.perf_counter()
    model = ge.compile(graph, device="cuda")
    print(f"MiniLM compiled in {time.perf_counter() - start:.1f} s\n")
    config = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    peer = BertModel(config, add_pooling_layer=False).eval().cuda().requires_grad_(False)
    for batch in 1, 8:
        ids = rng.integers(1000, 30000, (batch, 128))
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        ours, theirs = (
            dict(zip(feeds, x, strict=True)) for x in zip(*map(on_both, feeds.values()), strict=True)
        )
        np.testing.assert_allclose(model(**ours).numpy(), ge.compile(graph)(**feeds), rtol=0, atol=1e-3)
        yield against_pytorch(f"MiniLM {batch}×128", partial(model, **ours), partial(peer, **theirs), CALLS)


def main():
    to_copy = ["µs", "device copy", "geruntime", "PyTorch", "geruntime ÷ copy"]
    to_peer = ["µs", "geruntime", "PyTorch", "PyTorch ÷ geruntime"]
    parts = {
        "copies": (to_copy, copies),
        "kernels": (to_copy, kernels),
        "cliffs": (to_peer, cliffs),
        "uploads": (to_peer, uploads),
        "minilm": (to_peer, partial(minilm, os.environ.get("GERUNTIME_MINILM"))),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="the tables to print; all by default")
    chosen = parser.parse_args().only or parts
    if "cuda:0" not in ge.devices() or not torch.cuda.is_available():
        parser.exit(1, "This needs an NVIDIA GPU, geruntime[cuda], and a PyTorch that was built for CUDA.\n")
    print(f"{torch.cuda.get_device_name()}; torch {torch.__version__}\n")
    for name in chosen:
        header, rows = parts[name]
        print(table(header, rows()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
