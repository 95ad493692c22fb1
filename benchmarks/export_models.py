"""Exports the benchmark models to ONNX from their Hugging Face weights.

python benchmarks/export_models.py FOLDER [NAME ...]
"""

import argparse
from pathlib import Path

import torch
import transformers

CHECKPOINTS = {
    "resnet-18": "microsoft/resnet-18",
    "resnet-50": "microsoft/resnet-50",
    "vit-b16": "google/vit-base-patch16-224",
    "distilgpt2": "distilbert/distilgpt2",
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


def export(name, folder):
    module = (TextLogits if name == "distilgpt2" else ImageLogits)(CHECKPOINTS[name]).eval()
    path = folder / f"{name}.onnx"
    torch.onnx.export(
        module,
        module.example,
        path,
        output_names=["logits"],
        dynamic_shapes=module.dynamic_shapes,
        verbose=False,
    )
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {' '.join(CHECKPOINTS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - CHECKPOINTS.keys():
        parser.error(f"no model is called {min(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or CHECKPOINTS:
        print(export(name, arguments.folder))


if __name__ == "__main__":
    main()
