// The page's two pictures. Times are milliseconds, and null is "never".

const BLUE = "#0072b2";
const GREY = "#777";
const BINS = 48;

/** @param {number} value @returns {string} Three significant digits. */
export const short = (value) => Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 6 });

/** @param {number | null} ms @returns {string} */
export const time = (ms) => (ms === null ? "never" : ms < 999.5 ? `${short(ms)} ms` : `${short(ms / 1000)} s`);

/** @param {string} name @param {Object<string, string | number>} attributes @param {...(Node | string)} children @returns {SVGElement} */
function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.append(...children);
  return node;
}

/** @param {string} text @param {number} x @param {number} y @param {string} anchor @param {string} fill @returns {SVGElement} */
const label = (text, x, y, anchor = "start", fill = "#444") => shape("text", { x, y, "text-anchor": anchor, fill }, text);

/**
 * A histogram of TTFT on a logarithmic axis, with the pinned one as an outline. Each is as high as there is room.
 * @param {import("./page.js").Point} now @param {import("./page.js").Point | null} pinned @param {number} width
 * @returns {SVGElement}
 */
export function distribution(now, pinned, width) {
  const [height, top, bottom, left, right] = [210, 34, 180, 34, width - 18];
  const times = [now, pinned].flatMap((point) => point?.curve ?? []).filter((ms) => ms !== null);
  const from = times.length ? Math.floor(Math.log10(Math.min(...times)) - 0.01) : 1;
  const to = times.length ? Math.ceil(Math.log10(Math.max(...times)) + 0.01) : 4;
  const place = (ms) => (Math.log10(ms) - from) / (to - from);
  const x = (share) => left + share * (right - left);
  const shares = (point) => {
    const bins = Array(BINS).fill(0);
    for (const ms of point.curve) if (ms !== null) bins[Math.floor(place(ms) * BINS)] += 1 / point.curve.length;
    return bins;
  };
  const [own, other] = [shares(now), pinned ? shares(pinned) : []];
  const y = (share, bins) => bottom - (share / Math.max(...bins, 0.01)) * (bottom - top);
  const outline = (bins) => `M${left},${bottom}${bins.map((share, at) => `V${y(share, bins)}H${x((at + 1) / BINS)}`).join("")}V${bottom}`;

  const summary = `Histogram of the time to first token: p50 ${time(now.ttft.p50)}, p95 ${time(now.ttft.p95)}`;
  const svg = shape("svg", { width, height, role: "img", "aria-label": summary });
  for (let decade = from; decade <= to; decade += Math.ceil(((to - from) * 60) / width)) {
    const at = x(place(10 ** decade));
    svg.append(shape("path", { d: `M${at},${top}V${bottom + 4}`, stroke: "#e2e2e2" }), label(time(10 ** decade), at, bottom + 18, decade === to ? "end" : "middle"));
  }
  svg.append(label(`${Math.round(100 * Math.max(...own))}%`, left - 4, top + 4, "end"), label("0", left - 4, bottom, "end"));
  svg.append(shape("path", { d: outline(own), fill: BLUE, "fill-opacity": 0.75 }));
  if (pinned) svg.append(shape("path", { class: "pinned", d: outline(other), fill: "none", stroke: GREY, "stroke-width": 1.5, "stroke-dasharray": "4 3" }));
  for (const [name, level] of [["p50", 12], ["p95", 26]]) {
    if (now.ttft[name] === null) continue;
    const at = x(place(now.ttft[name]));
    const isRight = at > width - 100;
    svg.append(shape("path", { d: `M${at},${level - 10}V${bottom}`, stroke: "#1c1c1c" }), label(`${name} ${time(now.ttft[name])}`, at + (isRight ? -4 : 4), level, isRight ? "end" : "start", "#1c1c1c"));
  }
  const never = now.curve.filter((ms) => ms === null).length / now.curve.length;
  if (never > 0) svg.append(label(`${short(100 * never)}% never see a token`, right, top + 14, "end", "#b03a00"));
  return svg;
}

/**
 * The median's and the tail's parts on one scale, the pinned ones below them, and a legend.
 * @param {import("./page.js").Point} now @param {import("./page.js").Point | null} pinned @param {number} width
 * @returns {Element[]}
 */
export function parts(now, pinned, width) {
  const rows = [["median", now, "median"], ["p95", now, "tail"]];
  if (pinned) rows.push(["median was", pinned, "median"], ["p95 was", pinned, "tail"]);
  const total = ([, point, which]) => point.parts.reduce((sum, part) => sum + (part[which] ?? 0), 0);
  const [left, pitch, longest] = [92, 26, Math.max(...rows.map(total), 1e-9)];
  const svg = shape("svg", { width, height: 4 * pitch, role: "img", "aria-label": now.why });
  rows.forEach((row, at) => {
    const [name, point, which] = row;
    let x = left;
    for (const part of point.parts.filter((part) => part[which] > 0)) {
      const length = (part[which] / longest) * (width - left - 60);
      const bar = { x, y: at * pitch + 3, width: length, height: 20, fill: part.colour, opacity: point === now ? 1 : 0.55 };
      svg.append(shape("rect", bar, shape("title", {}, `${part.name}: ${time(part[which])}`)));
      x += length;
    }
    svg.append(label(name, left - 6, at * pitch + 17, "end"), label(time(total(row) || null), x + 5, at * pitch + 17));
  });

  // Parts that are too small to see need no name.
  const largest = new Map();
  for (const [, point, which] of rows) {
    const own = total(["", point, which]);
    for (const part of point.parts) if (part[which] > 0.04 * own) largest.set(part.name, part);
  }
  const legend = document.createElement("ul");
  legend.className = "legend";
  for (const part of largest.values()) {
    const item = legend.appendChild(document.createElement("li"));
    item.append(shape("svg", { width: 12, height: 12 }, shape("rect", { width: 12, height: 12, fill: part.colour })), `${part.name}: ${part.meaning}`);
  }
  return [svg, legend];
}
