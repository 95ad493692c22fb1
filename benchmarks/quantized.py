"""Times quantised files beside ONNX Runtime, and what weights=, compute= and tune make of MiniLM.

python benchmarks/quantized.py FOLDER [files] [tune] [sizes]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from decoding import product_bytes
from harness import describe_machine, figure, measure, table, usable_cpus
from huggingface_hub import hf_hub_download
from models import exported_feeds, minilm_feeds
from peers import ort_session
from tokenizers import Tokenizer

import geruntime as ge
from geruntime.analysis.bench import relative_error

# With the relative error from ONNX Runtime's output that they may have. One activation that is rounded the other way
# moves all that follows; check_models.py holds each node to ONNX Runtime's exactly.
FILES = {"minilm-int8": 0.2, "minilm-int4": 0.05, "resnet-50-qdq": 0.05, "resnet-50-qoperator": 0.05}
TEXT = Path(__file__).parents[1] / "LICENSE"


def time_files(arguments):
    rows = []
    for name in arguments.files:
        path = arguments.folder / f"{name}.onnx"
        model, session = ge.compile(path), ort_session(path, arguments.threads)
        feeds = text_feeds() if "minilm" in name else exported_feeds(session)
        error = relative_error(session.run(None, feeds)[0], next(iter(model.run(feeds).values())))
        assert error < FILES[name], f"{name} differs from ONNX Runtime by {error}"
        calls = {"ours": partial(model.run, feeds), "theirs": partial(session.run, None, feeds)}
        ours, theirs = measure(calls, rounds=arguments.rounds, turn_seconds=0.08).values()
        rows.append([name, *map(figure, (ours * 1e3, theirs * 1e3, theirs / ours))])
    return table(["model (ms)", "geruntime", "ONNX Runtime", "× ONNX Runtime"], rows)


def text_feeds():
    """The first 128 tokens of the licence."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_truncation(128)
    return minilm_feeds(1, 128) | {"input_ids": np.array([tokenizer.encode(TEXT.read_text()).ids])}


def tune_minilm(arguments):
    graph, feeds = ge.from_onnx(arguments.folder / "minilm.onnx"), text_feeds()
    start = time.perf_counter()
    tuned = ge.tune(graph, feeds, tolerance=0.1)
    return f"ge.tune on MiniLM took {time.perf_counter() - start:.0f} s.\n\n```text\n{tuned}\n```"


def smollm2_sizes(arguments):
    graph, sizes = ge.from_onnx(arguments.folder / "smollm2.onnx"), {}
    for weights in (None, "int8", "int4"):
        model = ge.compile(graph, weights=weights)
        feeds = {name: np.zeros(np.abs(x.shape), x.dtype) for name, x in model.inputs.items()}
        sizes[weights] = product_bytes(model.plan(feeds | {"attention_mask": np.ones((1, 2), np.int64)}))
    rows = [[str(weights), figure(size / 1e6), figure(sizes[None] / size)] for weights, size in sizes.items()]
    return table(["SmolLM2's products with weights=", "MB", "× smaller"], rows)


PARTS = {"files": time_files, "tune": tune_minilm, "sizes": smollm2_sizes}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with the files of export_models.py")
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="part")
    parser.add_argument("--files", nargs="*", default=list(FILES), choices=FILES)
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    ge.set_num_threads(arguments.threads)
    print(describe_machine(arguments.threads, ["onnxruntime"]))
    for part in arguments.parts:
        print("", PARTS[part](arguments), sep="\n")


if __name__ == "__main__":
    main()
