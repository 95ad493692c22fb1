import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tensors.md").read_text("utf-8"), re.DOTALL)
    assert examples
    script = "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *examples])
    subprocess.run([sys.executable, "-c", f"import geruntime\n{script}"], cwd=ROOT, check=True)
