"""Runs the benchmarks, and writes their tables and the chart into the manual."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from decoding import FORMS
from quantized import FILES

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
CHART = PAGE.parent / "images" / "performance.svg"
SECTIONS = [
    "cells",
    "fused",
    "ops",
    "calls",
    "models",
    "quantized",
    "decoding",
    "products",
    "startup",
    "scaling",
    "contention",
    "streams",
    "copies",
]
EXPORTED = ["resnet-18", "resnet-50", "mobilenet-v2", "vit-b16", "distilgpt2", "piper", "lstm"]


def run(script, *arguments):
    command = [sys.executable, HERE / f"{script}.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def arguments_of(script, folder):
    """Export the models that a script needs, and return how it is told of them."""
    names = {"models": EXPORTED, "decoding": list(FORMS), "quantized": [*FILES, "minilm", "smollm2"]}.get(
        script
    )
    if not names:
        return []
    run("export_models", folder, *names)
    return [folder] if script != "models" else [folder / f"{name}.onnx" for name in names]


def section_pattern(name):
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def speedups(page, name, column):
    rows = [
        line.strip("| ").split(" | ")
        for line in section_pattern(name).search(page)[0].splitlines()
        if "|" in line
    ]
    return {row[0]: float(row[rows[0].index(column)]) for row in rows[2:]}


def draw_chart(page):
    bars = speedups(page, "models", "× ONNX Runtime") | speedups(page, "fused", "× fastest other")
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}
    figure, axes = plt.subplots(figsize=(7, 0.17 * len(bars) + 0.6), layout="constrained")
    colours = ["#2a7de1" if ratio >= 1 else "#d9622b" for ratio in bars.values()]
    drawn = axes.barh(list(bars), [ratio - 1 for ratio in bars.values()], left=1, color=colours)
    axes.bar_label(drawn, [f"{ratio:.2f}" for ratio in bars.values()], padding=3)
    axes.set(xscale="log", ylim=(len(bars) - 0.4, -0.6), xlabel="times as fast as the fastest peer")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.set_xlim(min(0.5, *bars.values()) / 1.3, max(8, *bars.values()) * 1.3)  # room for the labels
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--models", type=Path, default=HERE.parent / "build" / "models", help="where to export them"
    )
    arguments = parser.parse_args()
    for name in arguments.only:
        output = run(name, *arguments_of(name, arguments.models))
        print(output, end="\n\n", flush=True)
        page = PAGE.with_name("copies.md") if name == "copies" else PAGE
        text = page.read_text()
        start, end = section_pattern(name).search(text).span()
        page.write_text(f"{text[:start]}{output}\n{text[end:]}")
    draw_chart(PAGE.read_text())


if __name__ == "__main__":
    main()
