// Numbers and times as words, and the filter.

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null} seconds */
export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 1) return `${Math.floor(seconds * 1000)} ms`;
  const [s, m, h, d] = [seconds % 60, (seconds / 60) % 60, (seconds / 3600) % 24, seconds / 86400].map(Math.floor);
  if (d) return `${d}d ${h}h`;
  if (h) return `${h}h ${m}m`;
  return m ? `${m}m ${s}s` : `${s}s`;
}

/** @param {(string | null | false)[]} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * Whether each word of the filter is somewhere in the fields.
 * @param {string[]} words in lower case
 * @param {(string | number | null)[]} fields
 */
export function matches(words, fields) {
  const text = words.length ? fields.join("\n").toLowerCase() : "";
  return words.every((word) => text.includes(word));
}
