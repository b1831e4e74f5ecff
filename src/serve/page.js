// The controls, and what follows from them. The server simulates; this only asks and shows.

import { distribution, parts, short, time } from "./charts.js";

/**
 * @typedef {{ name: string, meaning: string, colour: string, median: number | null, tail: number | null }} Part
 * @typedef {{ low: number | null, high: number | null }} Interval
 * @typedef {Object<string, any> & { curve: (number | null)[], parts: Part[], why: string }} Point See `describe` in mod.rs.
 */

/** @param {number} from @param {number} to @returns {number[]} Round numbers, evenly spaced on a logarithmic scale. */
function ladder(from, to) {
  const digits = [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
  const all = [-2, -1, 0, 1, 2, 3, 4, 5].flatMap((decade) => digits.map((digit) => Number((digit * 10 ** decade).toPrecision(2))));
  return all.filter((value) => from <= value && value <= to);
}

const SLIDERS = {
  rate: { name: "Requests a second", stops: ladder(0.01, 500) },
  concurrency: { name: "Concurrent clients", stops: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024] },
  prompt: { name: "Median prompt, tokens", stops: ladder(20, 120000) },
  reasoning: { name: "Median reasoning, tokens", stops: [0, ...ladder(20, 8000)] },
  cache: { name: "Shared prefix to cache, % of the prompt", stops: Array.from({ length: 21 }, (_, at) => 5 * at) },
  replicas: { name: "Replicas", stops: [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64] },
};
/** Changes of one control that follow each other sooner than this, in ms, are one gesture. */
const GESTURE = 1200;
/** In px. Any narrower, and the pictures' labels leave no room for their bars. */
const NARROWEST = 240;

/** @param {string} id @returns {any} */
const byId = (id) => document.getElementById(id);

/** @param {string} name @param {Object<string, any>} properties @param {...(Node | string)} children @returns {any} */
function make(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

const menu = await (await fetch("menu")).json();
/** The controls that the user has turned; the others stay as the scenario has them. */
let turned = { entry: 0 };
/** @type {Point | null} */
let shown = null;
/** @type {Point | null} */
let pinned = null;
let last = { control: "", at: 0 };
let isAsking = false;

/** Pins what is shown when a new gesture begins. @param {string} control @param {Object<string, any>} next */
function turn(control, next) {
  const isNew = control !== last.control || performance.now() - last.at > GESTURE;
  if (isNew && !(byId("keep").checked && pinned)) pinned = shown;
  last = { control, at: performance.now() };
  turned = next;
  ask();
}

/** One question at a time, and always the latest. */
async function ask() {
  if (isAsking) return;
  isAsking = true;
  byId("results").ariaBusy = "true";
  for (let asked = null; asked !== turned; ) {
    asked = turned;
    let error = "";
    try {
      const response = await fetch(`point?${new URLSearchParams(asked)}`);
      if (response.ok) shown = { ...(await response.json()), entry: menu[asked.entry], turned: asked };
      else error = await response.text();
    } catch {
      error = "The server does not answer. Is ttft serve still running?";
    }
    Object.assign(byId("error"), { textContent: error, hidden: !error });
    byId("results").classList.toggle("stale", Boolean(error));
    if (!error) show(shown);
    if (!error && asked === turned) showControls(shown);
  }
  isAsking = false;
  byId("results").ariaBusy = "false";
}

/** @param {Point} point @param {string} key @returns {any} What the user chose, or else what the scenario has. */
const valueOf = (point, key) => point.turned[key] ?? point.knobs[key];

/** @param {string} key @param {number} value */
function showValue(key, value) {
  byId(`${key}-value`).textContent = byId(key).ariaValueText = value.toLocaleString("en-US");
}

/** @param {Point} point */
function showControls(point) {
  for (const [key, { stops }] of Object.entries(SLIDERS)) {
    const value = valueOf(point, key);
    byId(key).parentElement.hidden = value === null;
    if (value === null) continue;
    const distances = stops.map((stop) => Math.abs(stop - value));
    byId(key).value = distances.indexOf(Math.min(...distances));
    showValue(key, value);
  }
  const form = byId("controls").elements;
  form.load.value = point.knobs.concurrency === null ? "rate" : "concurrency";
  form.policy.value = point.knobs.policy;
  byId("loads").hidden = point.knobs.cache === null;
}

/** @param {Point} point @param {Point} other @returns {string} How the pinned point differs from the other. */
function describe(point, other) {
  const keys = [...Object.keys(SLIDERS), "policy"].filter((key) => valueOf(point, key) !== null && valueOf(point, key) !== valueOf(other, key));
  const scenario = point.entry === other.entry ? [] : [`${point.entry.scenario} ${point.entry.case}`];
  return [...scenario, ...keys.map((key) => `${key} ${valueOf(point, key)}`)].join(", ") || "the same setting";
}

/** @param {Point} point */
function show(point) {
  const times = (ratio) => (ratio === null ? "-" : `${ratio.toFixed(1)}×`);
  const share = (part) => (part === null ? "-" : `${Math.round(100 * part)}%`);
  const figures = [
    ["ttft p50", (p) => p.ttft.p50, time, point.intervals.p50],
    ["ttft p95", (p) => p.ttft.p95, time, point.intervals.p95],
    ["p95/p50", (p) => p.ratio, times, point.ratio_interval],
    ["answer starts", (p) => p.ttfat, time],
    ["token time", (p) => p.tpot, time],
    ["fleet's load", (p) => p.utilization, share],
    ["cache hits", (p) => p.hits, share],
  ];
  const tile = ([name, figure, format, interval]) => {
    const factor = interval?.high && figure(point) ? interval.high / figure(point) : 0;
    const error = factor > 1.5 ? `(up to ${format(interval.high)})` : factor ? `±${Math.round(100 * (factor - 1))}%` : "";
    const lines = [make("dd", { className: "value" }, format(figure(point))), make("dd", {}, pinned ? `was ${format(figure(pinned))}` : "\u00a0")];
    return make("div", {}, make("dt", {}, `${name} ${error}`), ...lines);
  };
  byId("question").textContent = point.entry.question;
  byId("setting").textContent = point.setting ?? "";
  byId("why").textContent = point.why;
  byId("figures").replaceChildren(...figures.map(tile));
  byId("pinned").textContent = pinned ? `Pinned, and drawn dashed on a scale of its own: ${describe(pinned, point)}.` : "When you change something, the setting before it is pinned.";
  byId("warnings").replaceChildren(...point.warnings.map(({ code, message }) => make("p", { className: "warning" }, make("b", {}, code), ` ${message}`)));
  byId("trust").textContent = `± is a 95% interval for the sampling error of ${short(point.requests)} requests. The model's error is apart from that: ${point.trust}`;
  byId("toml").textContent = point.toml;
  byId("save").href = `data:application/toml,${encodeURIComponent(point.toml)}`;
  draw();
}

function draw() {
  if (!shown) return;
  const width = Math.max(byId("distribution").clientWidth, NARROWEST);
  byId("distribution").replaceChildren(distribution(shown, pinned, width));
  byId("parts").replaceChildren(...parts(shown, pinned, width));
}

byId("entry").append(...menu.map((entry, at) => new Option([entry.scenario, entry.case].filter(Boolean).join(": "), at)));
for (const [key, { name, stops }] of Object.entries(SLIDERS)) {
  const label = make("label", { htmlFor: key }, name, make("span", { id: `${key}-value`, ariaHidden: "true" }));
  byId("sliders").append(make("div", { className: "slider" }, label, make("input", { id: key, type: "range", min: 0, max: stops.length - 1 })));
}
byId("controls").addEventListener("submit", (event) => event.preventDefault());
byId("controls").addEventListener("input", ({ target }) => {
  if (target.id === "entry") {
    turn("entry", { entry: Number(target.value) });
  } else if (target.name === "policy") {
    turn(target.value, { ...turned, policy: target.value });
  } else if (target.name === "load") {
    const { rate, concurrency, ...others } = turned;
    turn(target.value, { ...others, [target.value]: SLIDERS[target.value].stops[byId(target.value).value] });
  } else if (target.id in SLIDERS) {
    const value = SLIDERS[target.id].stops[target.value];
    showValue(target.id, value);
    turn(target.id, { ...turned, [target.id]: value });
  }
});
addEventListener("resize", draw);
ask();
