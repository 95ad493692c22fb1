"""The model explorer."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, cast

import ipywidgets

from geruntime.analysis.nans import find_nan
from geruntime.analysis.profile import Profile
from geruntime.analysis.values import flat_call, frozen, value_of
from geruntime.core.errors import GeError
from geruntime.devices.ascend.chip import ASCEND_910B1
from geruntime.devices.ascend.plan import AscendPlan
from geruntime.graph import table
from geruntime.graph.ir import Graph, Node
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan
from geruntime.views import render
from geruntime.views.ascend import NOT_RUN, ascend_code_html, node_html
from geruntime.views.graph import Mark, outline_svg
from geruntime.views.labels import buffer_key, instruction_key, node_key, short_name
from geruntime.views.markup import Html, chip, facts, heading, join, note, tag
from geruntime.views.memory import memory_html
from geruntime.views.nans import ALL_FINITE, finding_html
from geruntime.views.outline import Outline
from geruntime.views.plan import count_kernels, figures, notes_html, plan_html, plan_text, signature
from geruntime.views.rendering import Rendering
from geruntime.views.selection import ADDED, REMOVED, Selection, changes, search
from geruntime.views.tasks import tasks_html
from geruntime.views.text import clip
from geruntime.views.units import count
from ipython_ext.widgets.frame import Frame, action, close_tree, row
from ipython_ext.widgets.inspector import TensorInspector
from ipython_ext.widgets.picture import Click, Picture

FUSED = "fused"
MAX_MATCHES = 2000
# More than any kernel has, so that every node can be clicked.
MAX_ROWS = 400
NEEDS_PLAN = "Call the model first, or give its inputs: %npu inspect model, feeds"


class ModelExplorer(Frame):
    """A graph at every stage. Choosing a node shows its source line, value, kernel, buffer and task."""

    def __init__(
        self,
        subject: Graph | Plan,
        *,
        name: str = "Model",
        model: Model | None = None,
        feeds: Mapping[str, Any] | None = None,
        inputs: str = "",
    ) -> None:
        """With `model` and `feeds`, which gave the plan, values are computed and tasks are timed.

        The feeds are copied, so that all values are of one call. `inputs` says where they came from.
        """
        super().__init__()
        if model and feeds is not None:
            model, feeds = flat_call(model, feeds)
            feeds = {name: frozen(value) for name, value in feeds.items()}
        self._inputs = inputs
        self._subject, self._name, self._model, self._feeds = subject, name, model, feeds
        self._plan = subject if isinstance(subject, Plan) else None
        self._stages = subject.stages() if isinstance(subject, Plan) else {"source": subject}
        self._selection: Selection | None = None
        self._valued: Node | None = None
        self._ascend_plan: AscendPlan | None = None

        self.stage = ipywidgets.Dropdown(options=self._stage_choices(), layout={"width": "250px"})
        self.stage.value = FUSED if self._plan else "source"
        self.side = ipywidgets.ToggleButtons(options=["before", "after"], value="after")
        self.query = ipywidgets.Text(placeholder="Find a name, an op or a scope", layout={"width": "220px"})
        self.find_nan, self.finding = action("Find the first NaN", self._find_nan), Picture()
        self.find_nan.disabled = self._feeds is None
        self.matches, self.graph, self.details, self.code, self.memory, self.tasks, self.ascend = (
            Picture(on_click=self._click) for _ in range(7)
        )
        self.details.add_class("ge-selection")
        self.value = ipywidgets.VBox([Picture(note("Click a node to see its value."))])
        self.tabs = ipywidgets.Tab([self.value, self.code, self.memory, self.tasks, self.ascend])
        for index, title in enumerate(["Value", "Kernel", "Memory", "Tasks", "Ascend"]):
            self.tabs.set_title(index, title)
        summary = [facts(figures([self._plan])), notes_html(self._plan.notes)] if self._plan else None
        self.fill(
            Picture(
                join(
                    heading(name, signature(self._stages["source"])),
                    note(inputs) if inputs else None,
                    summary,
                )
            ),
            row(self.stage, self.side, self.query, self.find_nan),
            self.finding,
            self.matches,
            self.graph,
            self.details,
            self.tabs,
        )
        for choice in (self.stage, self.side):
            choice.observe(lambda _: self._show_stage(), "value")
        self.query.observe(lambda _: self._search(), "value")
        self.tabs.observe(lambda _: self._fill_tab(), "selected_index")
        self._show_stage()

    def snapshot(self) -> Rendering:
        if self._plan:
            html = plan_html(self._plan, title=self._name, remarks=[self._inputs] * bool(self._inputs))
            return Rendering(html, f"{plan_text(self._plan, title=self._name)}\n{self._inputs}".rstrip())
        return Rendering(render.html(self._subject), render.text(self._subject))

    def release(self) -> None:
        del self._subject, self._stages, self._outline, self._marks
        self._model = self._feeds = self._plan = self._selection = self._valued = self._ascend_plan = None

    def choose(self, node: Node) -> None:
        """Select a node of the stage that is showing, unfolding whatever hides it."""
        self._selection = Selection.of(node, self._outline.graph, self._plan)
        self._opened |= {fold.key for fold in self._outline.folds_around(node)}
        self._draw_graph()
        self.details.html = self._selection.html()
        for picture in (
            self.matches,
            self.graph,
            self.details,
            self.code,
            self.memory,
            self.tasks,
            self.ascend,
        ):
            picture.chosen = self._selection.keys
        self._fill_tab()

    def _stage_choices(self) -> list[tuple[str, str]]:
        choices = [(f"source: {count(len(self._stages['source'].nodes), 'node')}", "source")]
        for (_, before), (name, after) in pairwise(self._stages.items()):
            is_same = len(before.nodes) == len(after.nodes) and not changes(after, before, ADDED)
            effect = "no change" if is_same else f"{len(before.nodes):,} → {len(after.nodes):,} nodes"
            choices.append((f"{name}: {effect}", name))
        return choices + (
            [(f"fused: {count(count_kernels(self._plan), 'kernel')}", FUSED)] if self._plan else []
        )

    def _show_stage(self) -> None:
        names, stage, is_before = list(self._stages), self.stage.value, self.side.value == "before"
        self.side.disabled = stage == "source"
        self._marks: dict[Node, Mark] | None = None
        if self._plan and stage == FUSED:
            self._outline = Outline(self._plan.graph, None if is_before else self._plan)
        else:
            before, after = self._stages[names[max(names.index(stage) - 1, 0)]], self._stages[stage]
            self._outline = Outline(before if is_before else after)
            self._marks = (
                changes(before, after, REMOVED) if is_before else changes(after, before, ADDED)
            ) or None
        self._opened = self._outline.readable()
        self._draw_graph()
        self._search()
        if self._selection and (same := self._node_for(node_key(self._selection.node))):
            self.choose(same)

    def _draw_graph(self) -> None:
        outline = self._outline
        folds = [
            chip(f"▾ {clip(fold.title, 48, keep_end=True)}", fold.key)
            for fold in outline.open_folds(self._opened)
        ]
        self.graph.html = join(
            tag("div", tag("span", "unfolded"), folds, class_="ge-chips") if folds else None,
            outline_svg(outline, opened=self._opened, marks=self._marks, max_rows=MAX_ROWS),
        )

    def _search(self) -> None:
        found = search(self._outline.graph, self.query.value)
        chips = [chip(short_name(node, 80), node_key(node)) for node in found[:MAX_MATCHES]]
        cut = f", of which these are the first {MAX_MATCHES:,}" * (len(found) > MAX_MATCHES)
        summary = tag("div", tag("span", f"{len(found):,} found{cut}"), chips, class_="ge-chips ge-scroll")
        self.matches.html = summary if self.query.value.strip() else ""

    def _find_nan(self) -> None:
        """Choose the first node that makes a NaN or an infinity, with its value open at that element."""
        assert self._model
        self.finding.html = note("Searching…")
        try:
            source = find_nan(self._model, self._feeds or {})
        except GeError as error:
            self.finding.html = note(str(error), is_warning=True)
            return
        self.finding.html = note(ALL_FINITE) if source is None else finding_html(source)
        if source is not None:
            # A pass may have removed the node. Before them all, only a rounding has yet to be added.
            self.side.value, self.tabs.selected_index = "after", 0
            if not self._node_for(node_key(source.node)):
                self.stage.value = "precision" if "precision" in self._stages else "source"
            if node := self._node_for(node_key(source.node)):
                self.choose(node)
            if isinstance(value := self.value.children[0], TensorInspector):
                value.go_to(source.place)

    def _click(self, click: Click) -> None:
        if click.key.startswith("fold:"):
            self._opened ^= {click.key}
            self._draw_graph()
        elif node := self._node_for(click.key.removeprefix("box:")):
            self.choose(node)

    def _node_for(self, key: str) -> Node | None:
        """Return the node of the stage that is showing that a node, buffer or kernel stands for."""
        for number, instruction in enumerate(self._plan.program.instructions) if self._plan else ():
            if key == instruction_key(number):
                key = node_key(instruction.node)
        return next((x for x in self._outline.graph.walk() if key in (node_key(x), buffer_key(x))), None)

    def _fill_tab(self) -> None:
        """Bring the tab that is showing up to date. The others may never be looked at."""
        tab, plan = self.tabs.children[self.tabs.selected_index or 0], self._plan
        if tab is self.value:
            self._show_value()
        elif tab is self.ascend:
            tab.html = self._on_ascend()
        elif plan is None:
            tab.html = note(NEEDS_PLAN)
        elif tab is self.code:
            tab.html = (self._selection and self._selection.code_html()) or note(
                "Click a node inside a kernel."
            )
        elif not tab.html:
            tab.html = memory_html(plan) if tab is self.memory else tasks_html(plan, self._profile())

    def _on_ascend(self) -> Html:
        """Return the chosen node's kernel for an Ascend chip, or else all of them."""
        if self._model is None or self._feeds is None:
            return note(NEEDS_PLAN)
        try:
            plan = self._ascend_plan or self._model.plan(self._feeds, target=ASCEND_910B1.name)
        except GeError as error:
            return note(str(error), is_warning=True)
        self._ascend_plan = plan
        chosen = self._selection and node_html(plan, self._selection.node.name)
        return chosen or join(note(NOT_RUN), ascend_code_html(plan))

    def _profile(self) -> Profile | None:
        with suppress(GeError):  # The tasks of a run that fails are still worth seeing.
            if self._model and self._feeds is not None:
                return cast(Profile, self._model.profile(self._feeds))
        return None

    def _show_value(self) -> None:
        if self._selection is None or self._selection.node is self._valued:
            return
        node = self._valued = self._selection.node
        self._set_value(Picture(note("Computing…")))
        if self._feeds is None and not isinstance(node.op, table.Constant):
            self._set_value(Picture(note("Values need the model's inputs: %npu inspect model, feeds")))
            return
        try:
            value = value_of(node, self._selection.graph, self._model, self._feeds or {})
            self._set_value(TensorInspector(value, name=node.name, is_nested=True))
        except GeError as error:  # An exception from a click would only reach the browser's log.
            self._set_value(Picture(note(str(error), is_warning=True)))

    def _set_value(self, widget: ipywidgets.Widget) -> None:
        (old,), self.value.children = self.value.children, [widget]
        close_tree(old)
