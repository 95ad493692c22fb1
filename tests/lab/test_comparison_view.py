import re

from IPython.lib.pretty import pretty

import geruntime as ge
from tests.lab.onnx_models import two_blocks
from tests.plans import normal


def drawn_rows(html):
    """Return the colour of each marked row of the drawing, by the name of its value."""
    return {
        name: tone for tone, name in re.findall(r'"ge-marked" style="--ge-tone:([^"]+)"><title>(\w+):', html)
    }


def test_the_culprit_and_the_kept_node_stand_out_on_the_graph():
    report = ge.compare(ge.from_onnx(two_blocks()), {"x": normal(3, 8)})
    tones = drawn_rows(report._repr_html_())
    assert (tones["square"], tones["y"]) == ("#e5484d", "#7466f0")
    assert tones["t"].startswith("color-mix")
    assert "turned" not in tones
    assert re.search(r"net\.1\.norm \(node_square\) +Mul +inf .* first bad", pretty(report))


def test_a_report_with_nothing_to_blame_and_one_with_no_nodes():
    x = normal(3, 8)
    for graph in (ge.from_onnx(two_blocks()), ge.trace(lambda x: x.T, x)):
        html = ge.compare(graph, {"x": x}, precision="bfloat16", tolerance=0.1)._repr_html_()
        assert "No node needs keeping" in html
        assert "first bad" not in html


def test_names_stay_text():
    proto = two_blocks()
    proto.graph.node[3].name = "<script>\x1b"
    report = ge.compare(ge.from_onnx(proto), {"x": normal(3, 8)})
    assert report.first_bad == "<script>\x1b"
    assert "<script>" not in report._repr_html_()
    assert "\x1b" not in pretty(report)
