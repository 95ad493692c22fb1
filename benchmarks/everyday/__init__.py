"""Fifteen everyday notebook cells. Each file has a set-up, a line `# ---`, and the cell."""

import ast
import re
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent


@dataclass(frozen=True)
class Cell:
    text: str
    results: str  # what it returns as a function
    # Replacements for its numbers: to make it small, and to give it other sizes, bounds and floats.
    small: str
    other: str

    @property
    def setup(self) -> str:
        return self.text.partition("# ---\n")[0]

    @property
    def body(self) -> str:
        return self.text.partition("# ---\n")[2]

    @property
    def names(self) -> set[str]:
        return _names([ast.parse(self.text)])

    @property
    def parameters(self) -> list[str]:
        """The variables of the set-up that the cell names."""
        assignments = [node for node in ast.parse(self.setup).body if isinstance(node, ast.Assign)]
        return sorted(
            _names([t for node in assignments for t in node.targets]) & _names([ast.parse(self.body)])
        )

    @property
    def as_function(self) -> str:
        """The set-up, and the cell as a function named `cell`."""
        body = indent(f"{self.body}return {self.results}\n", "    ")
        return f"{self.setup}def cell({', '.join(self.parameters)}):\n{body}"

    def with_numbers(self, replacements: str) -> "Cell":
        """Return the cell with each number replaced as "old:new old:new" says."""
        new = dict(pair.split(":") for pair in replacements.split())
        return replace(
            self, text=re.sub(r"\b\d[\d_]*(\.\d+)?", lambda old: new.get(old[0], old[0]), self.text)
        )


def _names(trees):
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


CELLS = {
    name: Cell(Path(__file__).with_name(f"{name}.txt").read_text(), *fields)
    for name, *fields in [
        ("edits", "distance", "400:9 450:11", "400:417 450:390"),
        ("fft", "clean, psd, peak", "20:8", "20:19 1000.0:800.0"),
        ("heat", "total", "400:20 150:6 250:12 500:7", "400:370 500:450 0.2:0.15"),
        ("histogram", "profile, density", "2_000_000:500", "2_000_000:1_700_001 0.05:0.06"),
        ("kmeans", "C, inertia", "50_000:200 20:3", "50_000:43_211 20:17"),
        ("life", "board, pop", "512:18 200:5", "512:470 200:170 0.3:0.35"),
        ("mandelbrot", "count", "600:19 500:14 100:12", "600:570 500:430 100:90 1.2:1.1"),
        ("metropolis", "energy", "32:10 30:3", "32:28 30:35 0.4:0.45"),
        ("mlp", "history", "8192:384 10:3", "8192:7168 0.1:0.05"),
        ("pagerank", "rank", "5000:40", "5000:4321 100:90 0.85:0.8 0.15:0.2"),
        ("rk4", "traj", "5000:20", "5000:4321 0.01:0.02 0.1:0.15"),
        ("solve", "est", "3000:12", "3000:2700 0.01:0.02"),
        ("special", "call, loglik", "1_000_000:300", "1_000_000:870_001 0.03:0.04"),
        ("tiny", "probabilities", "", "3.0:3.5"),
        ("triangular", "L, logdet", "300:9", "300:270"),
    ]
}
