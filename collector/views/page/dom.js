// Builds DOM elements, and updates the page to match them.
//
// Each render builds the whole page afresh with h(), and patch() then copies the differences into
// the real page. Strings only ever become text nodes or attribute values, so a name that comes from
// a monitored program can never become markup.

const SVG_TAGS = new Set(["svg", "path", "line", "rect", "circle", "text"]);
const EVENTS = ["click", "change", "input", "keydown", "pointermove", "pointerleave", "focusin"];

// Replaces control characters, and those that change the direction of text, with escapes such as
// \x1b. The text report does the same.
function printable(text) {
  return String(text).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

// Builds an element, as in h("td.number", { title, onclick }, ...children). The selector gives the
// tag and the classes, and the object of attributes is optional. Children may be elements, text or
// nested arrays. Attributes and children that are null, undefined or false are left out.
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
    else
      element.setAttribute(name, value === true ? "" : name === "title" ? printable(value) : value);
  }
  for (const child of children.flat(Infinity))
    if (child != null && child !== false)
      element.append(child instanceof Node ? child : printable(child));
  return element;
}

// Gives `old` the attributes of `fresh`. It keeps "open", which the browser sets on menus and
// dialogs. Styles go through cssText, because the content security policy forbids the attribute.
function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
}

// Changes the node `old`, which is in the page, to match `fresh`. Existing elements are reused
// where possible, so that an update keeps the focus, selected text and scroll positions.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const value = fresh.value;
  old.handlers = fresh.handlers;
  patchAttributes(old, fresh);
  const before = [...old.childNodes],
    after = [...fresh.childNodes];
  for (const [i, child] of after.entries()) {
    if (i < before.length) patch(before[i], child);
    else old.append(child);
  }
  for (const child of before.slice(after.length)) child.remove();
  if (old.matches("input, select") && old.value !== value) old.value = value;
}

// patch() cannot copy event listeners from one element to another. So h() stores them in a
// `handlers` property, and one listener on the document calls the handler nearest to the target.
for (const type of EVENTS)
  document.addEventListener(
    type,
    (event) => {
      const bubbles = type !== "pointerleave";
      for (let at = event.target; at; at = bubbles && at.parentNode)
        if (at.handlers?.[type]) return at.handlers[type](event, at);
    },
    true,
  );

// A labelled drop-down list. `options` are [value, text] pairs, and `choose` gets the new value.
function dropDown(label, options, chosen, choose) {
  return h(
    "label.field",
    h("span", label),
    h(
      "select",
      { onchange: (event) => choose(event.target.value) },
      options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
}

// The notice that takes the place of a panel with nothing to show.
function emptyNotice(title, ...advice) {
  return h("div.empty", h("strong", title), h("p", advice));
}

// A table with a cell for each item of each row. Start a heading with ">" to align its column to
// the right, for numbers.
function table(headings, rows) {
  const cell = (tag, i) => tag + (headings[i].startsWith(">") ? ".number" : "");
  return h(
    "div.scroller",
    { tabindex: 0 },
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          headings.map((text, i) => h(cell("th", i), { scope: "col" }, text.replace(">", ""))),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            row.map((content, i) => h(cell("td", i), content)),
          ),
        ),
      ),
    ),
  );
}

// How many items of each long list are shown, by the list's name, once the user has asked for more.
const shownCounts = new Map();

// Returns the first items of a list, and a button that shows more if some are left out. While
// none is shown, the button has the list's name on it.
function firstFew(name, items, atFirst) {
  const count = shownCounts.get(name) ?? atFirst;
  const onclick = () => {
    shownCounts.set(name, Math.max(3 * count, 50));
    render();
  };
  const text = count
    ? `Show more (${formatCount(count)} of ${formatCount(items.length)} shown)`
    : `Show the ${name}`;
  return [
    items.slice(0, count),
    items.length > count && h("button.plain.more", { type: "button", onclick }, text),
  ];
}
