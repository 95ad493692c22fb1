// Shows HTML from the kernel, reports picks of anything with `data-pick`, and highlights what is chosen.
// The HTML comes from the views, which escape every name in it.

// A source line can be chosen, but not picked.
const PICKABLE = '[data-pick]:not([data-pick="line"])';
// For the keyboard, sliders stand in for the heat map and its cells, and a node for the box around it.
const FOCUSABLE = `${PICKABLE}:not([data-pick="plane"], [data-pick^="cell:"], [data-pick^="box:"])`;
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

function all(el, selector) {
  return [...el.querySelectorAll(selector)];
}

function replaceContent(el, html) {
  const scrolled = all(el, ".ge-scroll").map((box) => [box.scrollLeft, box.scrollTop]);
  el.innerHTML = html;
  all(el, ".ge-scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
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

// The first key matters most, so it scrolls last.
function revealChosen(el, keys) {
  const chosen = all(el, ".ge-chosen").reverse();
  for (const key of [...keys].reverse()) {
    chosen.filter((element) => element.dataset.pick === key).forEach(reveal);
  }
}

function highlight(el, keys) {
  for (const element of all(el, "[data-pick]")) {
    element.classList.toggle("ge-chosen", keys.includes(element.dataset.pick));
  }
}

// A picture is one stop for Tab, however much it holds.
function setTabStop(el, stop) {
  for (const element of all(el, FOCUSABLE)) element.tabIndex = element === stop ? 0 : -1;
}

function render({ model, el }) {
  el.classList.add("ge-view", "ge-picture", "tex2jax_ignore", "mathjax_ignore");

  function mark() {
    highlight(el, model.get("chosen"));
    revealChosen(el, model.get("chosen"));
  }

  function draw() {
    const focused = el.querySelector(`${FOCUSABLE}:focus`)?.dataset.pick;
    replaceContent(el, model.get("html"));
    const items = all(el, FOCUSABLE);
    const stop = items.find((element) => element.dataset.pick === focused) ?? items[0];
    setTabStop(el, stop);
    if (!focused) return mark();
    // Someone who opens a fold is not looking for the chosen node.
    highlight(el, model.get("chosen"));
    stop?.focus({ preventScroll: true });
  }

  function onClick(event) {
    const target = event.target.closest(PICKABLE);
    if (!target) return;
    const { left, top, width, height } = target.getBoundingClientRect();
    model.send({ pick: target.dataset.pick, x: (event.clientX - left) / width, y: (event.clientY - top) / height });
  }

  function onKey(event) {
    const items = all(el, FOCUSABLE);
    const at = items.indexOf(event.target);
    if (at < 0 || event.shiftKey || event.ctrlKey || event.altKey || event.metaKey) return;
    if (event.key in STEPS) items[at + STEPS[event.key]]?.focus();
    else if (event.key === "Enter" || event.key === " ") model.send({ pick: items[at].dataset.pick });
    else return;
    // Or the notebook would take it for a command of its own.
    event.preventDefault();
    event.stopPropagation();
  }

  function onFocus(event) {
    if (event.target.matches(FOCUSABLE)) setTabStop(el, event.target);
  }

  // A hidden tab has no size, and so cannot scroll until it shows.
  let wasHidden = true;
  const sizes = new ResizeObserver(() => {
    if (wasHidden) revealChosen(el, model.get("chosen"));
    wasHidden = !el.offsetWidth;
  });
  sizes.observe(el);

  // anywidget drops the model's listeners with the view, but may render into the same element again.
  const listening = new AbortController();
  el.addEventListener("click", onClick, { signal: listening.signal });
  el.addEventListener("keydown", onKey, { signal: listening.signal });
  el.addEventListener("focusin", onFocus, { signal: listening.signal });
  model.on("change:html", draw);
  model.on("change:chosen", mark);
  draw();
  return () => {
    sizes.disconnect();
    listening.abort();
  };
}

export default { render };
