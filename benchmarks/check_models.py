"""Runs real ONNX files beside ONNX Runtime, and fails unless they agree with no node on the reference engine.

python benchmarks/check_models.py FOLDER [NAME ...]

Files that the folder lacks are made first, which downloads their weights.
"""

import argparse
import json
import sys
import traceback
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import piper
import transformers
from export_models import KOKORO, MINILM, PIPER, SMOLLM, model_path, photographs
from huggingface_hub import hf_hub_download
from node_by_node import check_quantized_nodes, plain_session

import geruntime as ge

SENTENCES = [
    "A compiler fuses operations into kernels.",
    "Kernels are made by merging the steps of a program.",
    "The cat sleeps on the warm windowsill all afternoon, and nobody minds.",
    "Rain.",
]
QUESTION = "Why is the sky blue? Explain it step by step."
TOKENS = 32
PHONEMES = ["həlˈoʊ wˈɜːld.", "ðə kˈæt slˈiːps ˈɔːl dˈeɪ."]  # noqa: RUF001
CAT = 17  # among the classes of COCO


class Pair:
    """A model in both runtimes."""

    def __init__(self, path):
        self.path, self.session = path, plain_session(path)
        self.model = ge.compile(ge.from_onnx(path))

    def ours(self, feeds):
        assert not self.model.plan(feeds).reference_nodes, "some nodes are on the reference engine"
        return list(self.model.run(feeds).values())

    def theirs(self, feeds):
        return self.session.run(None, feeds)

    def check_nodes(self, feeds):
        return f"{check_quantized_nodes(onnx.load(self.path), feeds)} quantised nodes agree"


def error_of(ours, theirs, tolerance):
    """Return the largest difference as a share of the largest element, which must be within `tolerance`."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{ours.dtype}{ours.shape}"
    error = np.abs(ours.astype(float) - theirs).max() / np.abs(theirs).max()
    assert error <= tolerance, f"off by {error:.1e}"
    return f"off by {error:.0e}"


# A check takes a `Pair`, and yields what it has found. Where activations are quantised, a last rounding grows from
# layer to layer: there each such node is compared on equal inputs, and the whole by the result of its task.


def sentences(pair, *, tolerance=None):
    feeds = dict(
        transformers.AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="np")
    )
    feeds = {x.name: feeds[x.name].astype(x.type[7:-1]) for x in pair.session.get_inputs()}
    (ours,), (theirs,) = pair.ours(feeds), pair.theirs(feeds)
    yield error_of(ours, theirs, tolerance) if tolerance else pair.check_nodes(feeds)
    sums = np.float64([ours, theirs]).sum(2, where=feeds["attention_mask"][..., np.newaxis] > 0)
    ours, theirs = sums / np.linalg.norm(sums, axis=-1, keepdims=True)
    likeness = (ours * theirs).sum(-1).min()
    assert likeness > 0.99, f"an embedding has a cosine of {likeness}"
    assert (ours @ ours[0]).argsort()[-2] == 1, "the paraphrase is not the nearest sentence"
    yield f"embeddings' cosines at least {likeness:.4f}"


def images(pair, *, tolerance=None):
    feeds = {"pixel_values": photographs()}
    (ours,), (theirs,) = pair.ours(feeds), pair.theirs(feeds)
    first = {"pixel_values": feeds["pixel_values"][:1]}
    yield error_of(ours, theirs, tolerance) if tolerance else pair.check_nodes(first)
    assert np.array_equal(ours.argmax(1), theirs.argmax(1)), (
        f"classes {ours.argmax(1)}, not {theirs.argmax(1)}"
    )
    yield f"{len(ours)} photographs get the same classes"


def first_feeds(session, ids):
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(ids.size)[np.newaxis],
    }
    for port in session.get_inputs():
        if port.name.startswith("past"):
            dtype = np.float16 if port.type == "tensor(float16)" else np.float32
            feeds[port.name] = np.zeros((1, port.shape[1], 0, 64), dtype)
    return {port.name: feeds[port.name] for port in session.get_inputs()}


def decoded(pair, run, prompt, forced=None):
    """Return the logits of each greedy step, or of each along the `forced` tokens, and the last step's feeds."""
    names = [port.name.replace("present", "past_key_values") for port in pair.session.get_outputs()[1:]]
    feeds, rows = first_feeds(pair.session, prompt), []
    for step in range(TOKENS):
        logits, *cache = run(last := feeds)
        rows.append(logits[0, -1])
        total = prompt.size + step + 1
        latest = {
            "input_ids": np.array([[rows[-1].argmax() if forced is None else forced[step]]]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.array([[total - 1]]),
        } | dict(zip(names, cache, strict=True))
        feeds = {name: latest[name] for name in feeds}
    return np.array(rows), last


def answer(pair, *, tolerance=None, same_tokens=False):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="np")["input_ids"]
    theirs, last = decoded(pair, pair.theirs, prompt)
    tokens = theirs.argmax(1)
    ours, _ = decoded(pair, pair.ours, prompt, None if same_tokens else tokens)
    yield error_of(ours, theirs, tolerance) if tolerance else pair.check_nodes(last)
    same = np.count_nonzero(ours.argmax(1) == tokens)
    # In int8, ONNX Runtime with its optimiser and without it also pick different tokens from among the first few.
    ranks = (ours > np.take_along_axis(ours, tokens[:, np.newaxis], 1)).sum(1)
    assert same == TOKENS or (not same_tokens and ranks.max() < 5), f"ONNX Runtime's tokens rank {ranks}"
    yield f"{same} of {TOKENS} greedy tokens are the same"


def piper_voice(pair):
    """Its noise is at zero, so that the two runtimes draw nothing that counts."""
    numbers = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_text("utf-8"))[
        "phoneme_id_map"
    ]
    for phonemes in PHONEMES:
        ids = np.array([[number for sound in f"^_{'_'.join(phonemes)}_$" for number in numbers[sound]]])
        feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        (ours,), (theirs,) = pair.ours(feeds), pair.theirs(feeds)
        yield f"{ours.size} samples {error_of(ours, theirs, 1e-3)}"
    yield from piper_client(pair)


def piper_client(pair):
    """Piper's own package speaks a sentence with either library's session."""
    config = hf_hub_download(PIPER[0], f"{PIPER[1]}.json")

    def speech():
        voice = piper.PiperVoice.load(pair.path, config)
        chunks = voice.synthesize(SENTENCES[0], piper.SynthesisConfig(noise_scale=0, noise_w_scale=0))
        return np.concatenate([chunk.audio_float_array for chunk in chunks]), voice.session

    theirs, _ = speech()
    with mock.patch("onnxruntime.InferenceSession", ge.InferenceSession):
        ours, session = speech()
    assert isinstance(session, ge.InferenceSession)
    yield f"under Piper's package {error_of(ours, theirs, 1e-3)}"


def kokoro_voice(pair):
    """It takes the phase of bins that hold only rounding errors, so even ONNX Runtime's optimiser changes its wave.

    So it is compared up to that spectrum, and from an equal spectrum on.
    """
    vocabulary = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text("utf-8"))["model"][
        "vocab"
    ]
    ids = np.array([[0, *map(vocabulary.get, PHONEMES[0]), 0]])
    feeds = {"input_ids": ids, "style": np.zeros((1, 256), np.float32), "speed": np.float32([1])}
    model = onnx.load(pair.path)
    (transform,) = (node for node in model.graph.node if node.op_type == "STFT")
    name = transform.output[0]
    cut = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "frames", 11, 2])
    model.graph.output.append(cut)
    wave, spectrum = plain_session(model.SerializeToString()).run(None, feeds)
    assert pair.ours(feeds)[0].shape == wave.shape, "the wave has another length"
    yield f"the spectrum {error_of(pair.model.run(feeds, fetch=[name])[name], spectrum, 2e-2)}"
    model.graph.node.remove(transform)
    model.graph.input.append(model.graph.output.pop())
    (ours,) = ge.compile(ge.from_onnx(model)).run(feeds | {name: spectrum}).values()
    yield f"from there {ours.size} samples {error_of(ours, wave, 1e-3)}"


def sequences(pair):
    for shape in ((1, 200, 128), (5, 37, 128)):
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        yield ", ".join(
            error_of(*both, 1e-5) for both in zip(pair.ours(feeds), pair.theirs(feeds), strict=True)
        )


def detections(pair):
    mask = np.ones((2, 224, 224), np.int64)
    mask[1, :, 170:] = 0
    for images, width in ((2, 224), (1, 199)):
        feeds = {"pixel_values": photographs()[:images, ..., :width], "pixel_mask": mask[:images, :, :width]}
        ours, theirs = pair.ours(feeds), pair.theirs(feeds)
        yield "logits {}, boxes {}".format(
            *(error_of(*both, 1e-3) for both in zip(ours, theirs, strict=True))
        )
        assert CAT in ours[0][0].argmax(1), "it does not find the cat"


CHECKS = {
    "minilm-int8": sentences,
    "minilm-float16": partial(sentences, tolerance=5e-3),
    "minilm-int4": partial(sentences, tolerance=1e-4),
    "minilm-fused": partial(sentences, tolerance=1e-4),
    "resnet-50-qdq": images,
    "resnet-50-qoperator": images,
    "smollm2": partial(answer, tolerance=1e-4, same_tokens=True),
    "smollm2-float16": partial(answer, tolerance=2e-2),
    "smollm2-int8": answer,
    "smollm2-genai": partial(answer, tolerance=1e-4, same_tokens=True),
    "smollm2-genai-int4": answer,
    "piper": piper_voice,
    "kokoro": kokoro_voice,
    "lstm": sequences,
    "gru": sequences,
    "detr": detections,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {' '.join(CHECKS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - CHECKS.keys():
        parser.error(f"no model is called {min(unknown)}")
    failed = []
    for name in arguments.names or CHECKS:
        try:
            print(f"{name}:", "; ".join(CHECKS[name](Pair(model_path(arguments.folder, name)))), flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
