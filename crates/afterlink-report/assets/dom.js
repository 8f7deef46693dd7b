// Building elements. Strings only ever become text nodes, and the page's policy forbids parsing any as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** An HTML element. Attributes that start with `on` are listeners. Children may be nested, or false for none. */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** The same for SVG. */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Gives `element` new children, in the form that `html` takes. */
export function refill(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, label);
}

export function note(...children) {
  return html("p", { class: "note" }, children);
}

/** A list of labels and values. Entries that are false are left out. */
export function facts(entries) {
  const entry = ([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value));
  return html("dl", {}, entries.filter(Boolean).map(entry));
}

/** Pairs of a class that gives a colour, and its meaning. */
export function legend(entries) {
  const entry = ([style, label]) => html("li", {}, html("i", { class: style }), label);
  return html("ul", { class: "legend" }, entries.map(entry));
}

/** A `keydown` listener that runs the action named by the key, and leaves the browser's shortcuts alone. */
export function onKeys(actions) {
  return (event) => {
    if (!Object.hasOwn(actions, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key](event);
  };
}

/** Where a pointer event lies in the coordinates of an SVG element. */
export function pointIn(picture, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
}

/** One path for each level of heat, coolest first, which keeps a picture of thousands of shapes light. */
export function pathsByHeat(items, heat, outline) {
  const levels = [...Map.groupBy(items, heat)].sort(([a], [b]) => a - b);
  return levels.map(([level, members]) => svg("path", { class: `heat-${level}`, d: members.map(outline).join("") }));
}
