"""Times SmolLM2-135M beside ONNX Runtime: each token at a length not seen before, and a prompt of 128 tokens.

python benchmarks/decoding.py FOLDER [NAME ...] [--llama-bench PROGRAM --gguf FILE ...]
"""

import argparse
import json
import statistics
import subprocess
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import IDLE_SECONDS, describe_machine, figure, measure, table, usable_cpus
from peers import ort_session

import geruntime as ge

# With the largest difference from ONNX Runtime's logits, over their own largest. Rounded activations make more.
FORMS = {
    "smollm2": 1e-4,
    "smollm2-genai": 1e-4,
    "smollm2-float16": 2e-2,
    "smollm2-int8": 0.5,
    "smollm2-genai-int4": 0.2,
}
PROMPT = np.random.default_rng(0).integers(100, 40_000, (1, 128))
TOKENS_IN_A_TURN = 8


class Conversation:
    """A model and its key-value cache."""

    def __init__(self, run, session):
        self._run = run
        self._inputs = [port.name for port in session.get_inputs()]
        self._pasts = [port.name.replace("present", "past_key_values") for port in session.get_outputs()[1:]]
        dtype = np.float16 if session.get_inputs()[-1].type == "tensor(float16)" else np.float32
        self._empty = self._cache = [np.zeros((1, 3, 0, 64), dtype)] * len(self._pasts)

    def feeds(self, ids):
        past = self._cache[0].shape[2]
        known = {
            "input_ids": ids,
            "attention_mask": np.ones((1, past + ids.size), np.int64),
            "position_ids": np.arange(past, past + ids.size)[np.newaxis],
        } | dict(zip(self._pasts, self._cache, strict=True))
        return {name: known[name] for name in self._inputs}

    def say(self, ids):
        """Return the last token's logits."""
        logits, *self._cache = self._run(self.feeds(ids))
        return logits[0, -1].astype(np.float32)

    def begin(self, ids):
        self._cache = self._empty
        return self.say(ids)


def token_seconds(conversations, turns):
    """Return the mean seconds of a token in the median turn, planning included. All say the same tokens."""
    times = [[] for _ in conversations]
    for turn in range(turns):
        for conversation, own in zip(conversations, times, strict=True):
            time.sleep(IDLE_SECONDS)
            conversation.say(PROMPT[:, :1])  # which wakes the threads
            start = time.perf_counter()
            for token in np.roll(PROMPT[0], turn)[:TOKENS_IN_A_TURN]:
                conversation.say(token.reshape(1, 1))
            own.append((time.perf_counter() - start) / TOKENS_IN_A_TURN)
    return [statistics.median(own) for own in times]


def read_seconds(nbytes, threads):
    """Return the time in which the faster of NumPy and geruntime reads so many bytes."""
    values = np.ones((threads, nbytes // threads // 4), np.float32)
    with ThreadPoolExecutor(threads) as pool:
        calls = {
            "numpy": lambda: list(pool.map(np.max, values)),
            "ours": partial(ge.jit(lambda x: x.sum()), values),
        }
        return min(measure(calls).values())


def time_form(path, arguments):
    model, session = ge.compile(ge.from_onnx(path)), ort_session(path, arguments.threads)
    pair = [
        Conversation(run, session) for run in (lambda x: model.run(x).values(), partial(session.run, None))
    ]
    weight_bytes = product_bytes(model.plan(pair[0].feeds(PROMPT)))
    prompts = measure({x: partial(x.begin, PROMPT) for x in pair}, rounds=arguments.rounds).values()
    for x in pair:
        x.begin(np.resize(PROMPT, (1, arguments.past)))
    ours, theirs = (x.say(PROMPT[:, :1]) for x in pair)
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert error < FORMS[path.stem], f"{path.stem} differs from ONNX Runtime by {error}"
    tokens = token_seconds(pair, arguments.rounds)
    limit = read_seconds(weight_bytes, arguments.threads)
    return [path.stem, *beside(*tokens), figure(limit * 1e3), *beside(*prompts)]


def time_planning(path, threads, tokens):
    """Return what a new length costs over a length that has its own plan, and what `tokens` of them leave behind."""
    graph = ge.from_onnx(path)
    model, exact = ge.compile(graph), ge.compile(graph)
    conversation = Conversation(lambda x: model.run(x).values(), ort_session(path, threads))
    conversation.begin(PROMPT[:, :8])
    extra = []
    for step in range(100):
        feeds = conversation.feeds(PROMPT[:, :1])
        exact.plan(feeds), exact.run(feeds)
        seconds = {}
        for own in (model, exact)[:: step % 2 * 2 - 1]:
            start = time.perf_counter()
            own.run(feeds)
            seconds[own] = time.perf_counter() - start
        extra.append(seconds[model] - seconds[exact])
        conversation.say(PROMPT[:, :1])
    model = ge.compile(graph)
    tracemalloc.start()
    conversation.begin(PROMPT[:, :8])
    for _ in range(tokens):
        conversation.say(PROMPT[:, :1])
    conversation.begin(PROMPT[:, :8])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    cost = statistics.median(extra) * 1e3
    return f"{path.stem}: a new length costs {cost:.2f} ms, and {tokens:,} leave {held / 1e6:.1f} MB"


def product_bytes(plan):
    """Return the bytes of the constants that every token reads whole: all but those that it only picks rows of."""
    multiplying = (x.instruction for x in plan.kernels if x.instruction.ir.product is not None)
    return sum(
        x.data.nbytes for x in {x for kernel in multiplying for x in kernel.reads if x.data is not None}
    )


def beside(ours, theirs):
    return map(figure, (ours * 1e3, theirs * 1e3, theirs / ours))


def time_llama_cpp(gguf, arguments):
    """Its prompt computes the logits of the last token alone, where the ONNX files compute those of all."""

    def seconds(*test):
        options = ["-m", gguf, "-t", arguments.threads, "-r", arguments.rounds, "-o", "json", *test]
        output = subprocess.check_output(
            [arguments.llama_bench, *map(str, options)], stderr=subprocess.DEVNULL
        )
        return statistics.median(json.loads(output)[0]["samples_ns"]) / 1e9

    token = seconds("-p", 0, "-n", 32, "-d", arguments.past) / 32
    return [gguf.stem, figure(token * 1e3), figure(seconds("-p", PROMPT.size, "-n", 0) * 1e3)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with the files of export_models.py")
    parser.add_argument("names", nargs="*", default=list(FORMS), metavar="name")
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--past", type=int, default=32, help="tokens in the cache at first")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--planning", type=int, metavar="TOKENS", help="measure planning alone, over so many")
    parser.add_argument("--llama-bench", default="llama-bench", help="llama.cpp's benchmark")
    parser.add_argument("--gguf", nargs="*", type=Path, default=[], help="the model, converted for llama.cpp")
    arguments = parser.parse_args()
    ge.set_num_threads(arguments.threads)
    paths = [arguments.folder / f"{name}.onnx" for name in arguments.names]
    if arguments.planning is not None:
        print(*(time_planning(path, arguments.threads, arguments.planning) for path in paths), sep="\n")
        return
    rows = [time_form(path, arguments) for path in paths]
    ratio = ["ONNX Runtime", "× ONNX Runtime"]
    print(describe_machine(arguments.threads, ["onnxruntime"]), end="\n\n")
    print(table(["model (ms)", "a token", *ratio, "reading the weights", "the prompt", *ratio], rows))
    if arguments.gguf:
        rows = [time_llama_cpp(gguf, arguments) for gguf in arguments.gguf]
        print("", table(["llama.cpp (ms)", "a token", "the prompt"], rows), sep="\n")


if __name__ == "__main__":
    main()
