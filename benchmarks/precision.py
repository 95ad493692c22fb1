"""Measures what each precision does to DistilGPT2, and checks what `compare` says about it.

python benchmarks/precision.py FOLDER    (with distilgpt2.onnx in it, from export_models.py)
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from tokenizers import Tokenizer

import geruntime as ge

PRECISIONS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "hifloat8")
TEXT = (
    "The harbour was quiet when the first boats came back. Nobody had expected the storm to pass so soon, "
    "and the market did not open until noon, when the price of fish had already fallen by half."
)


def relative_error(expected, actual):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def timed_compare(graph, feeds):
    start = time.perf_counter()
    report = ge.compare(graph, feeds, precision="float16")
    print(*report.verdict, f"compare took {time.perf_counter() - start:.0f} s", sep="\n")
    return report


def errors_of_the_logits(graph, feeds):
    expected = ge.compile(graph)(**feeds)
    print("| precision | error of the logits | same next token |\n|---|---|---|")
    for precision in PRECISIONS:
        actual = ge.compile(graph, precision=precision)(**feeds)
        agreement = np.mean(actual.argmax(-1) == expected.argmax(-1))
        print(f"| {precision} | {relative_error(expected, actual):.2%} | {agreement:.0%} |")


def hifloat8_scales(proto):
    matrices = [numpy_helper.to_array(x) for x in proto.graph.initializer if len(x.dims) == 2]
    for top in (15, 32768):
        errors = []
        for matrix in matrices:
            codes, scale = ge.quantize(matrix, "hifloat8", scale=float(np.abs(matrix).max()) / top)
            errors.append(relative_error(matrix, codes.astype("float32").numpy() * scale))
        print(
            f"HiFloat8 scaled to {top}: mean error {np.mean(errors):.1%} over {len(errors)} weight matrices"
        )


def plant_overflow(proto):
    """Multiply the fourth block's largest product by 2**15 and divide it again, which float32 does exactly."""
    nodes = list(proto.graph.node)
    place = [number for number, node in enumerate(nodes) if node.op_type == "Gemm"][4 * 3 + 2]
    result, nodes[place].output[0] = nodes[place].output[0], "before"
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(2**15), "factor"))
    proto.graph.node.insert(
        place + 1, helper.make_node("Mul", ["before", "factor"], ["raised"], name="planted")
    )
    proto.graph.node.insert(place + 2, helper.make_node("Div", ["raised", "factor"], [result], name="undone"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    proto = onnx.load(parser.parse_args().folder / "distilgpt2.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    ids = np.array([tokenizer.encode(TEXT).ids])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    print(f"{ids.size} tokens, no padding")
    graph = ge.from_onnx(proto)
    errors_of_the_logits(graph, feeds)
    hifloat8_scales(proto)

    report = timed_compare(graph, feeds)
    overflowing = [row for row in report.nodes.values() if row.overflows]
    for row in overflowing:
        print(f"  {row.label}: {row.overflows} overflows")
    assert overflowing, "no node overflows, so this shows nothing"
    assert report.first_bad is None, "a harmless overflow was blamed"

    plant_overflow(proto)
    report = timed_compare(ge.from_onnx(proto), feeds)
    assert (report.first_bad, report.keep) == ("planted", ["planted", "undone"])


if __name__ == "__main__":
    main()
