// Builds and updates elements. Strings only ever become text nodes, so no name or query can be markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @param {Element} element
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @typedef {(tag: string, attributes: Record<string, string>, ...children: Child[]) => Element} Builder */

/** @type {Builder} */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {Builder} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Makes the children of `parent` like `wanted` by changing only what differs, so that the
 * selection, the focus and the scroll position outlive an update.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) {
      parent.append(node);
    } else if (old.nodeName !== node.nodeName) {
      old.replaceWith(node);
    } else if (old instanceof Element && node instanceof Element) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      update(old, [...node.childNodes]);
    } else if (old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
  });
  for (const old of present.slice(wanted.length)) old.remove();
}
