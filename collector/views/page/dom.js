// Builds elements, and brings the page in line with them. Text only ever becomes text nodes.

const SVG_TAGS = new Set(["svg", "path", "line", "rect", "circle", "text"]);
const EVENTS = ["click", "change", "input", "keydown", "pointermove", "pointerleave", "focusin"];

// Control and direction characters are spelt out, as in the text report.
function printable(text) {
  return String(text).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

// h("td.number", {title, onclick}, ...children). What is null, undefined or false is left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.setAttribute("class", classes.join(" ").trim());
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.handlers[name.slice(2)] = value;
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value === true ? "" : name === "title" ? printable(value) : value);
  }
  for (const child of children.flat(Infinity))
    if (child != null && child !== false) element.append(child instanceof Node ? child : printable(child));
  return element;
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
}

// Elements stay where they can, so that an update keeps the focus, a selection and scrolling.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const value = fresh.value;
  old.handlers = fresh.handlers;
  patchAttributes(old, fresh);
  const before = [...old.childNodes], after = [...fresh.childNodes];
  after.forEach((child, i) => (i < before.length ? patch(before[i], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
  if (old.matches("input, select") && old.value !== value) old.value = value;
}

for (const type of EVENTS)
  document.addEventListener(type, (event) => {
    const bubbles = type !== "pointerleave";
    for (let at = event.target; at; at = bubbles && at.parentNode)
      if (at.handlers?.[type]) return at.handlers[type](event, at);
  }, true);

function select(label, options, chosen, choose) {
  return h("label.field", h("span", label),
    h("select", { onchange: (event) => choose(event.target.value) },
      options.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));
}

function empty(title, ...advice) {
  return h("div.empty", h("strong", title), h("p", advice));
}

// A heading that starts with ">" is of a column of numbers.
function table(headings, rows) {
  const cell = (tag, i) => tag + (headings[i].startsWith(">") ? ".number" : "");
  return h("div.scroller", { tabindex: 0 }, h("table",
    h("thead", h("tr", headings.map((text, i) => h(cell("th", i), { scope: "col" }, text.replace(">", ""))))),
    h("tbody", rows.map((row) => h("tr", row.map((content, i) => h(cell("td", i), content)))))));
}
