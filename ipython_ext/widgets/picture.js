// Shows HTML from the kernel, reports clicks on anything with `data-pick`, and highlights what is chosen.

function replaceContent(el, html) {
  const scrolled = [...el.querySelectorAll(".ge-scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  el.innerHTML = html;
  el.querySelectorAll(".ge-scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
}

// Unlike scrollIntoView, this leaves the notebook where it is.
function reveal(element) {
  const box = element.closest(".ge-scroll");
  if (!box) return;
  const outer = box.getBoundingClientRect();
  const inner = element.getBoundingClientRect();
  if (inner.bottom > outer.bottom || inner.top < outer.top) {
    box.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  }
  if (inner.left > outer.right - 20 || inner.right < outer.left + 20) {
    box.scrollLeft += inner.left - outer.left - 20;
  }
}

function highlight(el, keys) {
  const elements = [...el.querySelectorAll("[data-pick]")];
  for (const element of elements) {
    element.classList.toggle("ge-chosen", keys.includes(element.dataset.pick));
  }
  // The first key matters most, so it scrolls last.
  for (const key of [...keys].reverse()) {
    elements.filter((element) => element.dataset.pick === key).reverse().forEach(reveal);
  }
}

function render({ model, el }) {
  el.classList.add("ge-view", "ge-picture", "tex2jax_ignore", "mathjax_ignore");
  const mark = () => highlight(el, model.get("chosen"));
  const draw = () => {
    replaceContent(el, model.get("html"));
    mark();
  };
  model.on("change:html", draw);
  model.on("change:chosen", mark);
  el.addEventListener("click", (event) => {
    const target = event.target.closest("[data-pick]");
    if (!target) return;
    const { left, top, width, height } = target.getBoundingClientRect();
    model.send({ pick: target.dataset.pick, x: (event.clientX - left) / width, y: (event.clientY - top) / height });
  });
  draw();
  // A hidden tab has no size, and so cannot scroll until it shows.
  const shown = new ResizeObserver(mark);
  shown.observe(el);
  return () => shown.disconnect();
}

export default { render };
