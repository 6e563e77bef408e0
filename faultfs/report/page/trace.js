"use strict";
// Draws each trace as lanes. Only the operations in view are elements, so length costs nothing.
// Users' text enters the page through text nodes alone.

const MIN_COLUMN_PX = 27;
const MAX_COLUMN_PX = 120;
const CAPTION_COLUMN_PX = 68;
const MAX_FIXED_LANES = 8;
const HARMED = ["lost", "torn", "garbled", "failed"];
const LANE_LABELS = new Map([["", "acknowledgements"], [".", ". (the directory)"]]);
const KINDS = { write: "write", size: "size change", name: "name change", sync: "sync", ack: "acknowledgement", other: "other call" };

const { strings, traces, fates } = JSON.parse(document.getElementById("traces").textContent);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// `index` counts from the first operation that is not folded away, and `number` from the trace's.
function unpack(numbers, folded) {
  return Array.from({ length: numbers.length / 6 - folded }, (_, index) => {
    const at = 6 * (folded + index);
    const [kind, file, text, fate, site] = numbers.slice(at, at + 5).map((n) => strings[n]);
    return { index, number: folded + index + 1, kind, file, text, fate, site, step: numbers[at + 5] };
  });
}

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const laneOf = (op) => (op.kind === "ack" ? "" : op.file || "(all files)");
const describe = (op) => [op.file, op.text, fates[op.fate]?.[0]].filter(Boolean).join(" · ");

function lanesOf(ops) {
  const names = new Set(ops.filter((op) => op.kind !== "cut").map(laneOf));
  return names.delete("") ? [...names, ""] : [...names];
}

class Trace {
  constructor(root, folded) {
    this.ops = unpack(traces[root.dataset.trace], folded);
    this.steps = [...root.parentElement.querySelectorAll(".steps li")];
    this.allLanes = lanesOf(this.ops);
    this.harmed = this.ops.filter((op) => HARMED.includes(op.fate));
    this.cut = this.ops.findLast((op) => op.kind === "cut") ?? this.ops.at(-1);
    this.selected = (this.harmed[0] ?? this.cut).index;
    this.first = null;
    this.firstInStep = this.ops.findIndex((op) => op.step >= 0);
    this.lanes = make("div", "lanes");
    this.lanes.setAttribute("role", "group");
    this.lanes.ariaLabel = "Trace. The arrow keys move between operations.";
    this.lanes.onkeydown = (event) => this.press(event);
    this.detail = make("div", "selected");
    this.detail.setAttribute("role", "status");
    this.controls = this.makeControls();
    root.replaceChildren(this.lanes, this.controls, this.makeLegend(), this.detail);
  }

  makeControls() {
    const button = (label, target) =>
      Object.assign(make("button", "", label), { onclick: () => this.select(target().index, true) });
    const nextHarmed = () => this.harmed.find((op) => op.index > this.selected) ?? this.harmed[0];
    this.slider = Object.assign(make("input", ""), { type: "range", min: 0, max: this.ops.length - 1 });
    this.slider.ariaLabel = "Position in the trace";
    this.slider.oninput = () => this.select(this.slider.valueAsNumber, true);
    this.range = make("span", "");
    const jumps = this.harmed.length ? [button("Next loss", nextHarmed)] : [];
    return make("div", "controls", ...jumps, button("The cut", () => this.cut), this.slider, this.range);
  }

  makeLegend() {
    const occurs = (field) => ([key]) => this.ops.some((op) => op[field] === key);
    const entry = (mark, ...words) => make("span", "", make("span", `mark ${mark}`), make("span", "", ...words));
    const kinds = Object.entries(KINDS).filter(occurs("kind")).map(([key, word]) => entry(`${key} shape`, word));
    const outcomes = Object.entries(fates)
      .filter(occurs("fate"))
      .map(([key, [word, meaning]]) => entry(`write ${key}`, make("b", "", word), `: ${meaning}`));
    return make("div", "", make("div", "legend", ...kinds), make("div", "legend", ...outcomes));
  }

  press(event) {
    const all = this.ops.length;
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -this.count, PageDown: this.count, Home: -all, End: all }[event.key];
    if (move === undefined || event.altKey || event.metaKey || event.ctrlKey) return;
    event.preventDefault();
    this.select(this.selected + move);
  }

  select(index, centre = false) {
    this.selected = clamp(index, 0, this.ops.length - 1);
    if (centre) this.first = this.selected - (this.count >> 1);
    this.draw();
  }

  draw() {
    const width = (this.width = this.lanes.clientWidth);
    this.count = clamp(Math.floor(width / MIN_COLUMN_PX), 1, this.ops.length);
    this.column = Math.min(width / this.count, MAX_COLUMN_PX);
    this.lanes.classList.toggle("roomy", this.column >= CAPTION_COLUMN_PX);
    // Start with the cut in view, unless the first loss lies too far before it.
    this.first ??= Math.min(this.cut.index + 3 - this.count, this.selected - 2);
    this.first = clamp(this.first, this.selected - this.count + 1, this.selected);
    this.first = clamp(this.first, 0, this.ops.length - this.count);
    const shown = this.ops.slice(this.first, this.first + this.count);
    const focused = this.lanes.contains(document.activeElement);
    const lanes = this.allLanes.length <= MAX_FIXED_LANES ? this.allLanes : lanesOf(shown);
    this.lanes.replaceChildren(
      this.drawRuler(shown),
      ...lanes.map((name) => this.drawLane(name, shown)),
      ...shown.filter((op) => op.kind === "cut").map((op) => this.drawCut(op)),
    );
    if (focused) this.lanes.querySelector("[aria-current]").focus({ preventScroll: true });
    this.controls.style.display = this.count < this.ops.length ? "" : "none";
    this.slider.value = this.selected;
    const [from, to, all] = [shown[0], shown.at(-1), this.ops.at(-1)].map((op) => op.number.toLocaleString("en"));
    this.range.textContent = `${from} to ${to} of ${all}`;
    this.drawDetail(this.ops[this.selected]);
  }

  // In percent, so that the picture also fits on paper.
  place(element, index, columns) {
    const percent = (100 * this.column) / this.width;
    element.style.left = `${(index - this.first) * percent}%`;
    element.style.width = `calc(${columns * percent}% - 1px)`;
    return element;
  }

  stepText(op) {
    return this.steps[op.step]?.querySelector("code").textContent;
  }

  drawRuler(shown) {
    const starts = shown.filter((op, at) => at === 0 || (op.kind !== "cut" && op.step !== shown[at - 1].step));
    const spans = starts.map((op, at) => {
      const end = starts[at + 1]?.index ?? this.first + this.count;
      const text = this.steps[op.step] ? `${op.step + 1} ${this.stepText(op)}` : op.index < this.firstInStep ? "set-up" : "outside the steps";
      return this.place(make("span", "", text), op.index, end - op.index);
    });
    const ruler = make("div", "ruler", ...spans);
    ruler.hidden = !this.steps.length;
    return ruler;
  }

  drawLane(name, shown) {
    const ops = shown.filter((op) => op.kind !== "cut" && laneOf(op) === name);
    const label = make("span", "lane-name", LANE_LABELS.get(name) ?? name);
    return make("div", "lane", label, ...ops.map((op) => this.drawOperation(op)));
  }

  drawCut(op) {
    const button = this.drawOperation(op);
    button.classList.toggle("late", (op.index - this.first) * this.column > this.width / 2);
    return button;
  }

  drawOperation(op) {
    const parts = [make("span", `mark ${op.kind} ${op.fate}`), make("span", "caption", op.text)];
    const button = make("button", `op ${op.kind}`, ...parts);
    button.title = button.ariaLabel = describe(op);
    button.tabIndex = op.index === this.selected ? 0 : -1;
    if (op.index === this.selected) button.ariaCurrent = "true";
    button.onclick = () => this.select(op.index);
    return this.place(button, op.index, 1);
  }

  drawDetail(op) {
    const step = this.steps[op.step];
    const facts = [`operation ${op.number}`, step && `step ${op.step + 1}: ${this.stepText(op)}`, op.site];
    this.detail.replaceChildren(make("b", "", describe(op)), make("code", "", facts.filter(Boolean).join(" · ")));
    this.currentStep?.removeAttribute("aria-current");
    step?.setAttribute("aria-current", "step");
    this.currentStep = step;
  }
}

for (const root of document.querySelectorAll(".trace")) {
  const finding = root.parentElement;
  const setup = finding.querySelector(".setup input");
  let trace, drawnWidth;
  const update = () => {
    if (!finding.open || !root.clientWidth || (trace && root.clientWidth === drawnWidth)) return;
    drawnWidth = root.clientWidth;
    (trace ??= new Trace(root, setup?.checked === false ? Number(setup.value) : 0)).draw();
  };
  if (setup) {
    setup.parentElement.hidden = false;
    setup.onchange = () => {
      trace = null;
      update();
    };
  }
  finding.querySelector(".excerpt").open = false;
  finding.addEventListener("toggle", update);
  window.addEventListener("resize", update);
  update();
}
