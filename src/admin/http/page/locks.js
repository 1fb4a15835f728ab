// The list of locks: each with its holders and its queue, those that need attention first.

import { html } from "./dom.js";
import { count, duration, joined, matches } from "./text.js";

/** @import { Party } from "./state.js" */

/**
 * @typedef {object} Lock
 * @property {string} id
 * @property {string} database
 * @property {string | null} key
 * @property {string[]} names more than one is a collision
 * @property {Party[]} holders longest first
 * @property {Party[]} waiters those in the server's queue, and then the parked ones
 * @property {boolean} isLong
 * @property {number} seconds of the longest hold
 */

/** Of one lock's holders, and of its waiters, until the rest are asked for. */
const PARTIES_SHOWN = 4;

/**
 * @param {Party[]} parties
 * @returns {Lock[]}
 */
export function gather(parties) {
  /** @type {Map<string, Lock>} */
  const locks = new Map();
  for (const party of parties.toSorted((a, b) => (b.seconds ?? -1) - (a.seconds ?? -1))) {
    const { database, key, name } = party;
    const id = JSON.stringify([database, key, key === null && (name ?? party.query)]);
    const lock = locks.get(id) ?? { id, database, key, names: [], holders: [], waiters: [], isLong: false, seconds: 0 };
    locks.set(id, lock);
    if (name !== null && !lock.names.includes(name)) lock.names.push(name);
    if (party.state === "waiting") {
      lock.waiters.push(party);
    } else {
      lock.holders.push(party);
      lock.isLong ||= party.is_long;
      lock.seconds = Math.max(lock.seconds, party.seconds ?? 0);
    }
  }
  for (const { waiters } of locks.values()) waiters.sort((a, b) => Number(a.pid === null) - Number(b.pid === null));
  return [...locks.values()].sort(
    (a, b) => b.waiters.length - a.waiters.length || Number(b.isLong) - Number(a.isLong) || b.seconds - a.seconds,
  );
}

/** @param {Lock} lock */
export const label = (lock) => lock.names.join(", ") || `key ${lock.key ?? "unknown"}`;

/** @param {Lock} lock */
export const needsAttention = (lock) => lock.isLong || lock.waiters.length > 0;

/**
 * @param {Lock} lock
 * @param {string[]} words
 */
export function lockMatches(lock, words) {
  return [...lock.holders, ...lock.waiters].some((p) =>
    matches(words, [p.database, p.key, p.name, p.user, p.application_name, p.addr, p.pid, p.query]),
  );
}

/**
 * @param {Party} party
 * @param {number} index
 */
function partyRow(party, index) {
  const isHolder = party.state === "held";
  const isOutside = party.client_id === null;
  const who = party.application_name || party.user || "unknown";
  const where = joined(
    [party.user, party.addr].filter(Boolean).join("@"),
    !isOutside && `client ${party.client_id}`,
    party.pid !== null && `pid ${party.pid}`,
  );
  const how = joined(
    party.mode,
    party.level,
    !isHolder && party.pid === null && "parked",
    party.blocked_by.length > 0 && `behind pid ${party.blocked_by.join(", ")}`,
  );
  return html(
    "div",
    { class: `party ${party.state}` },
    html("span", { class: `role ${isHolder ? "good" : "wait"}` }, isHolder ? "holds" : `waits #${index + 1}`),
    html("span", { class: party.is_long ? "bad" : "" }, duration(party.seconds)),
    html(
      "div",
      {},
      html("span", { title: who }, who, isOutside && html("span", { class: "quiet" }, " (outside this lockkeeper)")),
      html("span", { class: "quiet", title: where }, where),
    ),
    html(
      "div",
      {},
      html("code", { title: party.query ?? "" }, party.query ?? "–"),
      html("span", { class: "quiet", title: how }, how),
    ),
  );
}

/**
 * @param {Lock} lock
 * @param {boolean} isExpanded
 */
export function lockCard(lock, isExpanded) {
  const { holders, waiters } = lock;
  const hidden = Math.max(0, holders.length - PARTIES_SHOWN) + Math.max(0, waiters.length - PARTIES_SHOWN);
  return html(
    "article",
    { class: `lock${waiters.length ? " contended" : ""}${lock.isLong ? " long" : ""}` },
    html(
      "div",
      { class: "title" },
      html("h3", { title: label(lock) }, label(lock)),
      html("span", { class: "quiet" }, joined(lock.database, lock.names.length > 0 && lock.key && `key ${lock.key}`)),
      waiters.length > 0 && html("span", { class: "tag wait" }, `${count(waiters.length)} waiting`),
      lock.isLong && html("span", { class: "tag bad" }, "long hold"),
      lock.names.length > 1 && html("span", { class: "tag bad" }, "names collide"),
    ),
    ...[holders, waiters].flatMap((parties) => parties.slice(0, isExpanded ? undefined : PARTIES_SHOWN).map(partyRow)),
    hidden > 0 &&
      html(
        "button",
        { type: "button", "data-lock": lock.id },
        isExpanded ? "Show fewer" : `Show ${count(hidden)} more`,
      ),
  );
}
