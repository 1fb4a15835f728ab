// Recent lock events.

import { html } from "./dom.js";
import { duration, joined, matches } from "./text.js";

/** @import { LockEvent } from "./state.js" */

/** The rest are an application's mistakes that end by themselves. */
const GRAVE = ["lost", "stray", "killed", "long_hold", "server_change", "two_primaries"];

/**
 * @param {LockEvent} e
 * @param {string[]} words
 */
export const eventMatches = (e, words) =>
  matches(words, [e.event, e.database, e.key, e.name, e.user, e.application_name, e.addr, e.pid, e.detail]);

/** @param {LockEvent} event */
export function eventCard(event) {
  return html(
    "article",
    { class: "event" },
    html(
      "div",
      { class: "title" },
      html("span", { class: `tag ${GRAVE.includes(event.event) ? "bad" : "wait"}` }, event.event),
      html("h3", {}, event.name ?? (event.key && `key ${event.key}`)),
      html("span", { class: "quiet last" }, event.seconds_ago < 1 ? "now" : `${duration(event.seconds_ago)} ago`),
    ),
    html("p", {}, event.detail),
    html("div", { class: "quiet" }, joined(event.database, event.application_name, event.addr)),
  );
}
