// Views are plain data, and `draw` changes only what differs from the last time. So a live update
// leaves focus, scrolling, selections and typed text alone. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path"]);

/** @typedef {{ node: Element | Text, props: Props }} Drawn */
/** @type {WeakMap<Element, Map<string, Drawn>>} */
const drawnIn = new WeakMap();

/**
 * Describes an element.
 * @param {string} name a tag and its classes, such as `p.note.bad`
 * @param {Props} props
 * @param {(Child | Child[])[]} children
 * @returns {View}
 */
export function h(name, props = {}, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const all = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: all || null }, children: children.flat() };
}

/**
 * Makes `views` the content of `parent`.
 * @param {Element} parent
 * @param {Child[]} views
 */
export function draw(parent, views) {
  const before = drawnIn.get(parent) ?? new Map();
  /** @type {Map<string, Drawn>} */
  const after = new Map();
  views.forEach((view, place) => {
    if (!view) return;
    const key = typeof view === "string" ? `${place}` : `${view.tag} ${view.props.key ?? place}`;
    after.set(key, update(before.get(key), view));
  });
  // Removing comes first so that nothing need be moved, which would take its focus away.
  for (const [key, { node }] of before) if (!after.has(key)) node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawnIn.set(parent, after);
}

/**
 * @param {Drawn | undefined} drawn
 * @param {View | string} view
 * @returns {Drawn}
 */
function update(drawn, view) {
  if (typeof view === "string") {
    const node = drawn?.node ?? new Text();
    if (node.textContent !== view) node.textContent = view;
    return { node, props: {} };
  }
  const node = drawn?.node instanceof Element ? drawn.node : create(view.tag);
  const old = drawn?.props ?? {};
  for (const name of Object.keys({ ...old, ...view.props })) {
    if (name !== "key" && old[name] !== view.props[name]) set(node, name, view.props[name]);
  }
  draw(node, view.children);
  return { node, props: view.props };
}

/** @param {string} tag */
function create(tag) {
  if (SVG_TAGS.has(tag)) return document.createElementNS("http://www.w3.org/2000/svg", tag);
  return document.createElement(tag);
}

/** @type {(node: Element, name: string, value: unknown) => void} */
function set(node, name, value) {
  if (name.startsWith("on")) {
    Reflect.set(node, name, value);
  } else if (name === "style") {
    // The content security policy forbids the attribute, but not this.
    const { style } = /** @type {HTMLElement} */ (node);
    for (const [property, to] of Object.entries(value ?? {})) style.setProperty(property, to);
  } else if (value === null || value === undefined) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, String(value));
  }
}
