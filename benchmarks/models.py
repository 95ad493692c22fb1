"""Times whole ONNX models beside ONNX Runtime, in milliseconds."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus
from huggingface_hub import hf_hub_download
from peers import ort_session

import geruntime as ge

rng = np.random.default_rng(0)


def minilm_path():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_feeds(batch, length):
    ids = rng.integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def exported_feeds(session):
    """One image, one text of 128 tokens, one sequence of 100 steps, or 60 phonemes for a voice with no noise."""
    makers = {
        "pixel_values": lambda: rng.standard_normal((1, 3, 224, 224), dtype=np.float32),
        "input_ids": lambda: rng.integers(0, 50000, (1, 128)),
        "attention_mask": lambda: np.ones((1, 128), np.int64),
        "x": lambda: rng.standard_normal((1, 100, 128), np.float32),
        "input": lambda: rng.integers(3, 100, (1, 60)),
        "input_lengths": lambda: np.array([60]),
        "scales": lambda: np.float32([0, 1, 0]),
    }
    return {port.name: makers[port.name]() for port in session.get_inputs()}


def time_case(name, model, session, feeds):
    error = np.abs(next(iter(model.run(feeds).values())) - session.run(None, feeds)[0]).max()
    assert error < 1e-3, f"{name} differs from ONNX Runtime by {error}"
    calls = {"ours": partial(model.run, feeds), "theirs": partial(session.run, None, feeds)}
    ours, theirs = measure(calls, rounds=21, turn_seconds=0.1).values()
    return [name, *map(figure, (ours * 1e3, theirs * 1e3, theirs / ours)), f"{error:.0e}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exported", nargs="*", type=Path, help="files from export_models.py")
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--disable", nargs="*", default=[], help="passes to leave out")
    arguments = parser.parse_args()
    ge.set_num_threads(arguments.threads)

    def load(path):
        return ge.compile(ge.from_onnx(path), disable=arguments.disable), ort_session(path, arguments.threads)

    pair = load(minilm_path())
    shapes = [(1, 16), (1, 128), (8, 128), (3, 37)]
    rows = [
        time_case(f"MiniLM, {batch}×{length}", *pair, minilm_feeds(batch, length)) for batch, length in shapes
    ]
    for path in arguments.exported:
        pair = load(path)
        rows.append(time_case(path.stem, *pair, exported_feeds(pair[1])))
    print(describe_machine(arguments.threads, ["onnxruntime"]), end="\n\n")
    print(table(["model (ms)", "geruntime", "ONNX Runtime", "× ONNX Runtime", "largest difference"], rows))


if __name__ == "__main__":
    main()
