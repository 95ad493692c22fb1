"""The manual's op table is generated. `python -m tests.onnx.test_onnx_op_table` writes it."""

from pathlib import Path

from geruntime.onnx.ops import RULES

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
MARK = "<!-- The rest of this page is generated: python -m tests.onnx.test_onnx_op_table -->\n"


def current_page():
    noted = {op: rule for op, rule in sorted(RULES.items()) if rule.static or rule.limits}
    lines = ["", "| Op | Inputs that decide structure | Limits |", "| --- | --- | --- |"]
    for op, rule in noted.items():
        static = ", ".join(rule.parameters[position] for position in sorted(rule.static))
        lines.append(f"| {op} | {static} | {rule.limits} |")
    lines.append(f"| {', '.join(sorted(RULES.keys() - noted.keys()))} |  |  |")
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def test_the_table_is_current():
    assert PAGE.read_text("utf-8") == current_page()


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
