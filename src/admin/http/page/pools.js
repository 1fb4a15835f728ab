// One card for each pool, with a chart of its recent use.

import { html, svg } from "./dom.js";
import { count, plural } from "./text.js";

/** @import { Pool, Sample } from "./state.js" */

/** In the order of a sample's numbers. */
const SERIES = ["busy", "pinned", "wait"];

/**
 * @param {Pool} pool
 * @param {Sample[]} samples
 * @param {number} width in samples
 * @param {number} top the value at the upper edge
 */
function chart(pool, samples, width, top) {
  const left = width + 1 - samples.length;
  const lines = SERIES.flatMap((name, series) => {
    if (series > 0 && samples.every((sample) => sample[series] === 0)) return [];
    const line = `M${samples.map((sample, index) => `${left + index},${top - sample[series]}`).join("L")}`;
    return [
      series === 0 && svg("path", { class: `${name} area`, d: `${line}V${top}H${left}Z` }),
      svg("path", { class: name, d: line }),
    ];
  });
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${top}`, preserveAspectRatio: "none", role: "img", "aria-label": "Recent use" },
    svg("title", {}, "The dashed line is pool_size."),
    pool.size > 0 && svg("path", { class: "limit", d: `M0,${top - pool.size}H${width}` }),
    ...lines,
  );
}

/**
 * @param {Pool} pool
 * @param {number} width in samples
 */
export function poolCard(pool, width) {
  const [busy, pinned, waiting] = pool.now;
  const samples = [...pool.history, pool.now];
  const top = Math.max(pool.size, ...samples.flat());
  return html(
    "article",
    { class: "pool" },
    html(
      "div",
      { class: "title" },
      html("h3", {}, pool.database),
      html("span", { class: "quiet" }, pool.user),
      pool.is_paused && html("span", { class: "tag wait" }, "paused"),
      html("span", { class: "quiet last" }, plural(pool.clients, "client")),
    ),
    pool.outage && html("p", { class: "bad" }, pool.outage),
    html("p", { class: "quiet" }, top === pool.size ? `pool size ${count(top)}` : `peak ${count(top)}`),
    chart(pool, samples, width, top || 1),
    html(
      "p",
      { class: "legend" },
      html("span", { class: "busy" }, `${count(busy)}${pool.size ? ` of ${count(pool.size)}` : ""} busy`),
      html("span", { class: "pinned" }, `${count(pinned)} pinned or blocked`),
      html("span", { class: "wait" }, `${count(waiting)} waiting`),
    ),
  );
}

/**
 * Pools in trouble come first. The rest keep their order, so that cards do not jump about.
 * @param {Pool[]} pools
 */
export function byUrgency(pools) {
  /** @param {Pool} pool */
  const urgency = (pool) => (pool.outage ? 2 : Number([...pool.history, pool.now].some((sample) => sample[2] > 0)));
  return pools.toSorted((a, b) => urgency(b) - urgency(a));
}
