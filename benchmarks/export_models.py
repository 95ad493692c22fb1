"""Makes the ONNX files of real models from their Hugging Face weights, with the tools that their users use.

python benchmarks/export_models.py FOLDER [NAME ...]
"""

import argparse
import json
import logging
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from PIL import Image
from safetensors.torch import load_file
from skimage import data

logging.getLogger().setLevel(logging.WARNING)  # Importing the 4-bit quantiser makes every library talkative.

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# DETR's checkpoint has timm's names for its ResNet. With these it loads into that of transformers, and needs no timm.
RESNET_NAMES = {
    r"model\.conv1": "model.embedder.embedder.convolution",
    r"model\.bn1": "model.embedder.embedder.normalization",
    r"layer(\d)\.(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.{found[2]}",
    r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
    r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


class ImageLogits(torch.nn.Module):
    def __init__(self, checkpoint):
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(checkpoint)
        self.example = (torch.zeros(2, 3, 224, 224),)
        self.dynamic_shapes = ({0: "batch"},)

    def forward(self, pixel_values):
        return self.model(pixel_values).logits


class TextLogits(torch.nn.Module):
    def __init__(self, checkpoint):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
        self.example = tuple(torch.ones(2, 16, dtype=torch.int64) for _ in range(2))
        self.dynamic_shapes = ({0: "batch", 1: "tokens"},) * 2

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits


class Detections(torch.nn.Module):
    def __init__(self, checkpoint):
        super().__init__()
        weights = load_file(hf_hub_download(checkpoint, "model.safetensors"))
        for old, new in RESNET_NAMES.items():
            weights = {re.sub(old, new, name): x for name, x in weights.items()}
        labels = json.loads(Path(hf_hub_download(checkpoint, "config.json")).read_text())["id2label"]
        backbone = transformers.ResNetConfig(out_features=["stage4"])
        config = transformers.DetrConfig(backbone_config=backbone, num_labels=len(labels))
        self.model = transformers.DetrForObjectDetection.from_pretrained(
            None, config=config, state_dict=weights
        )

    def forward(self, pixel_values, pixel_mask):
        found = self.model(pixel_values, pixel_mask)
        return found.logits, found.pred_boxes


class CachedDecoder(torch.nn.Module):
    """A language model that takes and returns its key-value cache as flat tensors."""

    def __init__(self, checkpoint, dtype):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint, dtype=dtype, attn_implementation="eager"
        )

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


# A maker writes the file at `path`, with any external data beside it. `made` gives another model's path.


def logits(wrapper, checkpoint, path, made):
    module = wrapper(checkpoint).eval()
    torch.onnx.export(
        module,
        module.example,
        path,
        output_names=["logits"],
        dynamic_shapes=module.dynamic_shapes,
        verbose=False,
    )


def decoder(checkpoint, dtype, path, made):
    module = CachedDecoder(checkpoint, dtype).eval()
    config = module.model.config
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(1, config.num_key_value_heads, 3, config.head_dim, dtype=dtype) for _ in parts]
    tokens = {0: "batch", 1: "tokens"}
    inputs = {"input_ids": tokens, "attention_mask": {0: "batch", 1: "total"}, "position_ids": tokens}
    inputs |= {f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts}
    outputs = {"logits": tokens} | {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    ones = torch.ones(1, 5, dtype=torch.int64)
    torch.onnx.export(
        module,
        (ones[:, 3:], ones, torch.tensor([[3, 4]]), *past),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes=inputs | outputs,
        dynamo=False,
        opset_version=17,
    )


def detector(checkpoint, path, made):
    inputs = {
        "pixel_values": {0: "batch", 2: "height", 3: "width"},
        "pixel_mask": {0: "batch", 1: "height", 2: "width"},
    }
    torch.onnx.export(
        Detections(checkpoint).eval(),
        (torch.zeros(2, 3, 96, 128), torch.ones(2, 96, 128, dtype=torch.int64)),
        path,
        input_names=list(inputs),
        output_names=["logits", "boxes"],
        dynamic_axes=inputs,
        dynamo=False,
        opset_version=17,
    )


def recurrent(layer, path, made):
    torch.manual_seed(0)
    module = layer(128, 256, num_layers=2, bidirectional=True, batch_first=True)
    axes = {"x": {0: "batch", 1: "steps"}}
    torch.onnx.export(
        module, (torch.zeros(1, 5, 128),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )


def mobilenet(path, made):
    """MobileNetV2 with random weights, of a size that keeps its activations from vanishing."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    module = transformers.MobileNetV2ForImageClassification(config).eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    example, axes = (torch.zeros(1, 3, 224, 224),), {"pixel_values": {0: "batch"}}
    torch.onnx.export(module, example, path, input_names=list(axes), dynamic_axes=axes, dynamo=False)


def genai(checkpoint, precision, path, made):
    weights = snapshot_download(checkpoint, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as cache:
        options = ["-i", weights, "-o", path.parent, "-c", cache, "-p", precision, "-e", "cpu"]
        extra = ["--extra_options", "hf_token=false", f"filename={path.name}"]
        subprocess.run(
            [sys.executable, "-m", "onnxruntime_genai.models.builder", *options, *extra], check=True
        )


def from_hub(repository, file, path, made):
    shutil.copyfile(hf_hub_download(repository, file), path)


def dynamic_int8(source, path, made):
    # Without VNNI, ONNX Runtime's products of full-range bytes saturate, and it would be no reference.
    quantization.quantize_dynamic(made(source), path, reduce_range=True)


def four_bits(source, path, made):
    # The quantiser declares opset 21 for its 4-bit tables, and converts no node to it.
    model = onnx.version_converter.convert_version(onnx.load(made(source)), 21)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def halved(source, path, made):
    onnx.save(float16.convert_float_to_float16(onnx.load(made(source)), keep_io_types=True), path)


def fused(source, path, made):
    optimizer.optimize_model(str(made(source)), "bert", opt_level=0).save_model_to_file(str(path))


def photographs():
    """Six photographs, prepared as ImageNet's are."""
    left, _, _ = data.stereo_motorcycle()
    images = [data.chelsea(), data.coffee(), data.rocket(), data.astronaut(), left, data.hubble_deep_field()]
    pixels = np.stack([Image.fromarray(image).resize((224, 224)) for image in images]) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2).astype(np.float32)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"pixel_values": image[np.newaxis]} for image in photographs())

    def get_next(self):
        return next(self.feeds, None)


def static_int8(source, form, path, made):
    quantization.quantize_static(
        made(source),
        path,
        Calibration(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


MAKERS = {
    "resnet-18": partial(logits, ImageLogits, "microsoft/resnet-18"),
    "resnet-50": partial(logits, ImageLogits, "microsoft/resnet-50"),
    "resnet-50-qdq": partial(static_int8, "resnet-50", "QDQ"),
    "resnet-50-qoperator": partial(static_int8, "resnet-50", "QOperator"),
    "mobilenet-v2": mobilenet,
    "vit-b16": partial(logits, ImageLogits, "google/vit-base-patch16-224"),
    "distilgpt2": partial(logits, TextLogits, "distilbert/distilgpt2"),
    "minilm": partial(from_hub, MINILM, "onnx/model.onnx"),
    "minilm-int8": partial(from_hub, MINILM, "onnx/model_quantized.onnx"),
    "minilm-float16": partial(halved, "minilm"),
    "minilm-int4": partial(four_bits, "minilm"),
    "minilm-fused": partial(fused, "minilm"),
    "smollm2": partial(decoder, SMOLLM, torch.float32),
    "smollm2-float16": partial(decoder, SMOLLM, torch.float16),
    "smollm2-int8": partial(dynamic_int8, "smollm2"),
    "smollm2-genai": partial(genai, SMOLLM, "fp32"),
    "smollm2-genai-int4": partial(genai, SMOLLM, "int4"),
    "piper": partial(from_hub, *PIPER),
    "kokoro": partial(from_hub, KOKORO, "onnx/model.onnx"),
    "lstm": partial(recurrent, torch.nn.LSTM),
    "gru": partial(recurrent, torch.nn.GRU),
    "detr": partial(detector, "facebook/detr-resnet-50"),
}


def model_path(folder, name):
    """Return the file of a model in `folder`, and make it first if it is not there."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fresh = Path(scratch, path.name)
            MAKERS[name](fresh, partial(model_path, folder))
            # The model comes last, so that it is never there without its data.
            for file in [*fresh.parent.glob(f"{path.name}.*"), fresh]:
                file.rename(folder / file.name)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {' '.join(MAKERS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - MAKERS.keys():
        parser.error(f"no model is called {min(unknown)}")
    for name in arguments.names or MAKERS:
        print(model_path(arguments.folder, name), flush=True)


if __name__ == "__main__":
    main()
