// The address holds the whole setting. A gesture changes the address, and the page then asks the server about it.

import { listen, showControls } from "./controls.js";
import { byId, make } from "./dom.js";
import { addressOf, showLesson } from "./lessons.js";
import { showResults } from "./results.js";

/**
 * @typedef {Object<string, any>} Point See `figures` in answers.rs. Only a full run has `judged`.
 * @typedef {{ name: string, question: string, cases: string[] }} Scenario
 * @typedef {{ setting: URLSearchParams, scenario: Scenario, variant: string, point: Point | null, curve: any, timeline?: any }} View
 */

const MOST_REMEMBERED = 200;

const menu = await (await fetch("menu")).json();
/** @type {Map<string, any>} The server's answers, by their addresses. */
const answers = new Map();
/** @type {View | null} */
let now = null;
/** @type {View | null} */
let pinned = null;
/** @type {number[][]} */
let layouts = [];
/** Aborting it stops the server's work on the setting before. */
let asking = new AbortController();

/** @param {string} route @param {URLSearchParams} setting @returns {Promise<any>} */
async function ask(route, setting) {
  const address = `${route}?${setting}`;
  const { signal } = asking;
  if (!answers.has(address)) {
    const response = await fetch(address, { signal }).catch(() => {
      throw new Error("The server does not answer. Is ttft serve still running?");
    });
    if (!response.ok) throw new Error(await response.text());
    if (answers.size >= MOST_REMEMBERED) answers.clear();
    answers.set(address, await response.json());
  }
  signal.throwIfAborted();
  return answers.get(address);
}

/** @param {string} query @returns {View} A setting that has no answers yet. */
function viewOf(query) {
  const setting = new URLSearchParams(query);
  for (const key of ["pin", "lesson"]) setting.delete(key);
  setting.sort();
  const scenario = menu.scenarios.find(({ name }) => name === setting.get("scenario")) ?? menu.scenarios[0];
  return { setting, scenario, variant: setting.get("case") ?? scenario.cases[0], point: null, curve: null };
}

/** @param {View} view @returns {URLSearchParams} The setting without what leaves its curve against load the same. */
function ofCurve({ setting }) {
  const rest = new URLSearchParams(setting);
  for (const key of ["ttft", "ttfat", "tpot_ms"]) rest.delete(key);
  for (const key of ["rate", "concurrency"]) if (rest.has(key)) rest.set(key, "1");
  return rest;
}

/** @param {boolean} isFinished */
function showProgress(isFinished) {
  for (const section of document.querySelectorAll(".result")) section.classList.toggle("unfinished", !isFinished);
  byId("saving").hidden = byId("pin").disabled = !isFinished;
}

function show() {
  if (!now?.point) return;
  layouts = now.point.judged?.layouts ?? layouts;
  showControls(now, menu, layouts);
  showResults(now, pinned?.point ? pinned : null);
}

/** Fills the controls of a setting that cannot run, so that the user can change it. @param {View} view @param {View | null} before */
async function showWayBack(view, before) {
  byId("verdict").textContent = "";
  const plain = () => ask("estimate", new URLSearchParams({ scenario: view.scenario.name })).catch(() => null);
  view.point = (before?.scenario === view.scenario && before.point) || (await plain());
  if (view === now) showControls(view, menu, layouts);
}

/** Shows the setting of the address: first an estimate, then the full run, the pinned setting, the curves and the timeline. */
async function load() {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const address = new URLSearchParams(location.search);
  const [before, view] = [now, viewOf(location.search)];
  const pin = address.has("pin") ? viewOf(address.get("pin")) : null;
  [now, pinned] = [view, pin];
  for (const each of [view, pin].filter(Boolean)) {
    [each.point, each.curve] = [answers.get(`point?${each.setting}`) ?? null, answers.get(`curve?${ofCurve(each)}`) ?? null];
  }
  // A scenario's question may name its model or its GPU.
  const isReplaced = ["model", "gpu"].some((key) => view.setting.has(key));
  byId("question").textContent = isReplaced ? "How long do users wait on the fleet that you chose?" : view.scenario.question;
  showLesson(Number(address.get("lesson")));
  showControls({ ...view, point: view.point ?? (before?.scenario === view.scenario ? before.point : null) }, menu, layouts);
  showProgress(false);
  byId("unpin").hidden = !pin;
  byId("error").hidden = true;
  byId("plan").replaceChildren();
  byId("results").ariaBusy = "true";
  // The estimate only bridges the wait, so it is shown if it comes first, and its errors are left to the full run.
  const bridge = (estimate) => {
    view.point ??= estimate;
    show();
  };
  if (!view.point) ask("estimate", view.setting).then(bridge, () => {});
  let subject = "This setting";
  try {
    view.point = await ask("point", view.setting);
    show();
    showProgress(true);
    subject = "The pinned setting";
    if (pin) pin.point = await ask("point", pin.setting);
    subject = "The picture against load";
    for (const each of [view, pin].filter(Boolean)) {
      show();
      each.curve = await ask("curve", ofCurve(each));
    }
    show();
    subject = "The timeline";
    view.timeline = await ask("timeline", view.setting);
    show();
  } catch (error) {
    if (signal.aborted) return;
    Object.assign(byId("error"), { textContent: `${subject} cannot run. ${error.message}`, hidden: false });
    if (!view.point?.judged) await showWayBack(view, before);
    if (signal.aborted) return;
  }
  byId("results").ariaBusy = "false";
}

/** @param {Object<string, string | null>} changes A null removes its key. @param {boolean} goesOn One drag is one step of Back. */
function change(changes, goesOn = false) {
  const address = new URLSearchParams(location.search);
  address.set("scenario", now.scenario.name);
  for (const [key, value] of Object.entries(changes)) value === null ? address.delete(key) : address.set(key, value);
  history[goesOn ? "replaceState" : "pushState"](null, "", `?${address}`);
  load();
}

/** @param {string} key @param {string} value An empty value gives a control back to the scenario. @param {boolean} goesOn */
function turn(key, value, goesOn) {
  const isCount = ["replicas", "batch", "groups", "concurrency"].includes(key) && value !== "";
  if (isCount) change({ [key]: String(Math.round(Number(value))) }, goesOn);
  else if (key === "load") change({ rate: null, concurrency: null, [value]: String(now.point?.similar_load[value] ?? 1) });
  else if (key === "model" || key === "gpu") change({ [key]: value, layout: null });
  else if (key === "case") change({ case: value, policy: null });
  else change({ [key]: value === "" ? null : value }, goesOn);
}

async function findFleet() {
  const { signal } = asking;
  byId("plan").replaceChildren(make("p", { className: "note" }, "The search is running. It can take half a minute."));
  byId("plan").scrollIntoView({ block: "nearest" });
  try {
    const { title, paragraphs, replicas } = await ask("plan", now.setting);
    const use = replicas === null ? [] : [make("button", { type: "button", onclick: () => change({ replicas: String(replicas) }) }, "Use this fleet")];
    byId("plan").replaceChildren(make("p", {}, make("b", {}, title), " ", ...use), ...paragraphs.map((text) => make("p", { className: "note" }, text)));
    byId("plan").scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (!signal.aborted) byId("plan").replaceChildren(make("p", { className: "warning" }, error.message));
  }
}

const link = ({ name, question }) => make("li", {}, make("a", { href: `?${new URLSearchParams({ scenario: name })}` }, question));
byId("questions").append(...menu.scenarios.map(link));
byId("first-lesson").href = addressOf(1);
byId("pin").addEventListener("click", () => change({ pin: String(now.setting) }));
byId("unpin").addEventListener("click", () => change({ pin: null }));
byId("find-fleet").addEventListener("click", findFleet);
listen(turn);
addEventListener("popstate", load);
addEventListener("resize", show);
load();
