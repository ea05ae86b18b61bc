// Creates every element. Each string becomes a text node, and is never parsed as markup.
// `h` and `svg` follow the hyperscript convention.

// Control characters, direction overrides, zero-width characters, and whitespace other than space and newline.
const INVISIBLE_CHARACTER = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

const formatCodePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** For attribute values, such as a tooltip, which cannot contain elements. */
export const escapeInvisible = (text) =>
  text
    .split(INVISIBLE_CHARACTER)
    .map((part, index) => (index % 2 ? `‹${formatCodePoint(part)}›` : part))
    .join("");

function convertToNodes(child) {
  if (child instanceof Node) return [child];
  if (child == null || child === false) return [];
  return String(child)
    .split(INVISIBLE_CHARACTER)
    .map((part, index) =>
      index % 2 ? h("mark.invisible-character", formatCodePoint(part)) : document.createTextNode(part),
    );
}

export function setChildren(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const node of children.flat(Infinity).flatMap(convertToNodes)) fragment.append(node);
  element.replaceChildren(fragment);
  return element;
}

function buildElement(createElement, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : escapeInvisible(String(value)));
  }
  return setChildren(element, children);
}

/** h("a.plain-link", { href }, "text", child, [more]) */
export const h = (selector, ...children) => buildElement((tag) => document.createElement(tag), selector, children);

export const svg = (selector, ...children) =>
  buildElement((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

/** Like `setChildren`, but keeps the focus on the link with the same href. */
export function updateChildren(element, ...children) {
  const href = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  setChildren(element, children);
  if (href) element.querySelector(`a[href="${CSS.escape(href)}"]:not([tabindex])`)?.focus({ preventScroll: true });
}
