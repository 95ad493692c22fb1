import runpy
from pathlib import Path


def test_the_demo_checks_itself_and_shows_kernels_memory_and_times(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "transformer_block.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "became 9 kernels" in printed
    assert all(part in printed for part in ("attention", "live at the peak", "NumPy takes"))
