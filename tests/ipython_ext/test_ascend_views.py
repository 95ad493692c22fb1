import numpy as np
import onnx
import pytest
from IPython.core.error import UsageError

import geruntime as ge
from geruntime.frontends.cli import main
from geruntime.views import render
from ipython_ext.widgets.explorer import ModelExplorer
from tests.ascend.ascend_programs import normal, planned, softmax
from tests.view_support import HOSTILE, attention_feeds, layered_onnx, parse, picks, words


def test_the_map_has_each_tile_within_the_buffer_and_none_on_another():
    plan = planned(softmax, np.empty((64, 50_000), np.float32))
    (picture,) = (x for x in parse(render.html(plan)).iter() if x.tag == "svg")
    boxes = [[float(x.get(key)) for key in ("x", "y", "width", "height")] for x in picture.iter("rect")]
    assert len(boxes) > len(plan.kernels[0].tiling.buffer.tenants)
    large = [box for box in boxes if box[3] > 2]
    for number, (x, y, width, height) in enumerate(large):
        assert y > 23
        for other_x, other_y, other_width, other_height in large[:number]:
            across = min(x + width, other_x + other_width) - max(x, other_x)
            assert across < 0.2 or min(y + height, other_y + other_height) - max(y, other_y) < 0.2
    assert "split_rows over (64, 50000)" in render.text(plan)


def test_the_magic_shows_the_code_for_a_target(shell):
    shell.user_ns |= {"f": ge.jit(softmax), "x": normal([(8, 100)])[0]}
    shown = shell.run_line_magic("npu", "code --target ascend910b1 f")
    assert "hivm.hir.vreduce <max>" in str(shown)
    assert "nothing of it has run on an NPU" in words(shown._repr_html_())
    with pytest.raises(UsageError, match="the targets are ascend910b1"):
        shell.run_line_magic("npu", "code --target gpu f")


def test_the_explorer_shows_the_chosen_nodes_kernel():
    model, feeds = ge.jit(lambda x, w: softmax(x @ w)), attention_feeds()
    explorer = ModelExplorer(plan := model.plan(feeds), model=model, feeds=feeds)
    explorer.tabs.selected_index = 4
    assert "cube unit" in words(explorer.ascend.html)
    explorer.choose(node := next(x for x in plan.graph.nodes if x.op.name == "exp"))
    assert f"node:{node.name}" in picks(explorer.ascend.html)
    assert "Unified Buffer" in words(explorer.ascend.html)
    explorer.close()


def test_the_report_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := layered_onnx(2, HOSTILE), "net.onnx")
    assert main(["report", "net.onnx", "--target", "ascend910b1"]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "FRACTAL_NZ" in page
    assert "hivm" in page
    assert "<img" not in page
    plan = ge.compile("net.onnx").plan(
        {model.graph.input[0].name: np.ones((3, 8), "f4")}, target="ascend910b1"
    )
    assert not any("onerror" in kernel.source for kernel in plan.kernels)
