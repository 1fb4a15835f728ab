// Asks lockkeeper for its state, again and again, and draws it.

import { byId, html, update } from "./dom.js";
import { eventCard, eventMatches } from "./events.js";
import { gather, label, lockCard, lockMatches, needsAttention } from "./locks.js";
import { byUrgency, poolCard } from "./pools.js";
import { count, duration, plural } from "./text.js";

/** @import { Lock } from "./locks.js" */
/** @import { State } from "./state.js" */

const POLL_MS = 1000;
/** For a page that is out of view, and for a refused login, whose retries count as failures. */
const SLOW_POLL_MS = 15_000;
const REFUSED = "it no longer accepts this login";
const TIMEOUT_MS = 10_000;
/** How many more of each a click shows. Drawing thousands each second would make the page slow. */
const STEP = { locks: 50, pools: 6, events: 30 };

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const onlyTrouble = /** @type {HTMLInputElement} */ (byId("only-trouble"));
const shown = { ...STEP };
/** @type {Set<string>} */
const expanded = new Set();
/** @type {{ state: State, locks: Lock[], at: Date } | null} */
let latest = null;
/** @type {string | null} */
let failure = null;

/**
 * @template T
 * @param {keyof STEP} id
 * @param {T[]} items
 * @param {(item: T) => Element} card
 * @param {string} ifEmpty
 */
function drawList(id, items, card, ifEmpty) {
  const cards = items.slice(0, shown[id]).map(card);
  const rest = items.length - cards.length;
  if (items.length === 0) cards.push(html("p", { class: "empty" }, ifEmpty));
  if (rest > 0) {
    const text = `Show ${count(Math.min(rest, STEP[id]))} more of the other ${count(rest)}`;
    cards.push(html("p", { class: "more" }, html("button", { type: "button", "data-more": id }, text)));
  }
  update(byId(id), cards);
}

/**
 * @param {State} state
 * @param {Lock[]} locks
 */
function drawSummary(state, locks) {
  /** @type {(name: string, figure: string, note: string, tone: string | false) => Element} */
  const tile = (name, figure, note, tone) =>
    html(
      "div",
      {},
      html("dt", {}, name),
      html("dd", { class: `figure ${tone || ""}` }, figure),
      html("dd", { class: "quiet" }, note),
    );
  const held = locks.filter((lock) => lock.holders.length > 0);
  const longest = held.toSorted((a, b) => b.seconds - a.seconds).find((lock) => lock.seconds > 0);
  const waiters = locks.flatMap((lock) => lock.waiters);
  const longestWait = waiters.reduce((most, waiter) => Math.max(most, waiter.seconds ?? 0), 0);
  const [busy, pinned, queued] = [0, 1, 2].map((series) =>
    state.pools.reduce((sum, pool) => sum + pool.now[series], 0),
  );
  const contended = held.filter((lock) => lock.waiters.length > 0);
  /** @type {(number: number) => string} */
  const atLeast = (number) => `${state.problems.length ? "≥ " : ""}${count(number)}`;
  const isWaited = waiters.length > 0;
  update(byId("summary"), [
    tile("Locks held", atLeast(held.length), `${count(contended.length)} contended`, false),
    tile("Waiting for a lock", atLeast(waiters.length), `longest ${duration(longestWait || null)}`, isWaited && "wait"),
    tile(
      "Longest hold",
      duration(longest?.seconds ?? null),
      longest ? label(longest) : "none",
      !!longest?.isLong && "bad",
    ),
    tile(
      "Waiting for a backend",
      count(queued),
      `${count(busy)} busy, ${count(pinned)} pinned or blocked`,
      queued > 0 && "wait",
    ),
  ]);
  document.title = `${isWaited ? `${count(waiters.length)} waiting · ` : ""}lockkeeper`;
}

function drawContact() {
  const notices = [];
  if (failure) {
    const age = latest ? ` What you see is from ${latest.at.toLocaleTimeString()}.` : "";
    notices.push(html("p", { class: "notice bad" }, `Lost contact with lockkeeper: ${failure}.${age} Still trying.`));
    document.title = "No contact · lockkeeper";
  } else if (latest) {
    const { unready } = latest.state;
    if (unready) notices.push(html("p", { class: "notice wait" }, `lockkeeper is ${unready}.`));
  } else {
    return;
  }
  update(byId("notices"), notices);
  update(byId("contact"), [new Text(failure ? "No contact" : "Live")]);
  byId("contact").className = failure ? "bad" : "good";
  document.body.classList.toggle("stale", failure !== null);
}

function draw() {
  if (latest) {
    const { state, locks } = latest;
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = locks.filter((lock) => (!onlyTrouble.checked || needsAttention(lock)) && lockMatches(lock, words));
    const events = state.events.filter((event) => eventMatches(event, words));
    const none = state.problems.length ? "No lock is known." : "No advisory lock is held or awaited.";
    const minutes = Math.round((state.sample_seconds * state.samples_kept) / 60);
    update(byId("about"), [new Text(`${location.host} · version ${state.version}`)]);
    update(byId("lock-count"), [
      new Text(`${chosen.length < locks.length ? `${count(chosen.length)} of ` : ""}${count(locks.length)}`),
    ]);
    update(byId("pool-span"), [new Text(`last ${plural(minutes, "minute")}`)]);
    update(
      byId("problems"),
      state.problems.map((problem) => html("p", {}, problem)),
    );
    drawSummary(state, locks);
    drawList(
      "locks",
      chosen,
      (lock) => lockCard(lock, expanded.has(lock.id)),
      locks.length ? "No lock matches." : none,
    );
    drawList("pools", byUrgency(state.pools), (pool) => poolCard(pool, state.samples_kept), "No pool is in use.");
    drawList("events", events, eventCard, state.events.length ? "No event matches." : "Nothing has gone wrong.");
  }
  drawContact();
}

/** @returns {Promise<State | string>} the state, or why there is none */
async function ask() {
  try {
    // fetch refuses a URL with a password in it, which a relative one would inherit.
    const url = new URL("state", location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 401) return REFUSED;
    if (response.status === 429) return "too many logins from this address have failed";
    return response.ok ? await response.json() : `it answered with status ${response.status}`;
  } catch {
    return "it does not answer";
  }
}

/** Waits for the next poll to be due, or for the page to come back into view. */
function pause() {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, document.hidden || failure === REFUSED ? SLOW_POLL_MS : POLL_MS);
    document.onvisibilitychange = () => resolve(clearTimeout(timer));
  });
}

filter.addEventListener("input", draw);
onlyTrouble.addEventListener("change", draw);
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { lock, more } = target.dataset;
  if (lock && !expanded.delete(lock)) expanded.add(lock);
  if (more === "locks" || more === "pools" || more === "events") shown[more] += STEP[more];
  draw();
});

for (;;) {
  const answer = await ask();
  failure = typeof answer === "string" ? answer : null;
  if (typeof answer !== "string") latest = { state: answer, locks: gather(answer.locks), at: new Date() };
  draw();
  await pause();
}
