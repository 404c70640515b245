// Brings a part of the page up to date in place, so that focus, selection, scrolling, typed text
// and opened details all survive.

const keyOf = (node) => (node instanceof Element ? (node.getAttribute("id") ?? node.getAttribute("data-key")) : null);

function morphAttributes(old, next) {
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, next) {
  const wanted = [...next.childNodes];
  const wantedKeys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  const unkeyed = Map.groupBy([...old.childNodes].filter((child) => keyOf(child) === null), (child) => child.nodeName);
  for (const child of [...old.childNodes]) {
    const key = keyOf(child);
    if (key === null) continue;
    if (wantedKeys.has(key)) keyed.set(key, child);
    else child.remove();
  }

  let place = old.firstChild;
  for (const child of wanted) {
    const key = keyOf(child);
    const match = key === null ? unkeyed.get(child.nodeName)?.shift() : keyed.get(key);
    if (match) morphNode(match, child);
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match ?? child, place);
  }
  while (place) {
    const leftover = place;
    place = place.nextSibling;
    leftover.remove();
  }
}

function morphNode(old, next) {
  if (old instanceof Element) {
    morphAttributes(old, next);
    morphChildren(old, next);
  } else if (old.nodeValue !== next.nodeValue) {
    old.nodeValue = next.nodeValue;
  }
}

// show makes this page's title and main element those of a response, or throws with the reason.
export async function show(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401) throw new Error("You are no longer signed in. Reload the page to sign in.");
  if (!response.ok) throw new Error(page.getElementById("error")?.textContent ?? `The server answered ${response.status}.`);
  const focused = document.activeElement;
  document.title = page.title;
  if (!page.getElementById("notice")) document.getElementById("notice")?.remove();
  morphNode(document.getElementById("main"), page.getElementById("main"));
  // Moving a row takes the focus from it.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

// complain shows a message above the page; with none, it takes the message away.
export function complain(message = "") {
  const banner = document.getElementById("stale");
  banner.hidden = message === "";
  if (banner.textContent !== message) banner.textContent = message;
}

// here is this page's address without the name and secret that it may have been opened with,
// since fetch refuses an address that has them.
export const here = () => location.origin + location.pathname + location.search;
