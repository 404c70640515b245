// Keeps a live page up to date, and adds the keyboard shortcuts. Every page works without it.

import { complain, here, show } from "./morph.js";

const MIN_WAIT_MS = 2000;
const MAX_WAIT_MS = 15000;
const TIMEOUT_MS = 10000;
const NOTICE_MS = 10000;
// This makes the server answer a session that has ended with its form, and not with a dialog.
const headers = { Accept: "text/html, application/xhtml+xml" };

// While the notice of an action is shown, updates ask for it again, and the server leaves it out once it is untrue.
const withNotice = here();
const address = () => (document.getElementById("notice") ? withNotice : here());

function keepUpToDate(toggle) {
  let shownAt = new Date();
  const wanted = () => toggle.ariaPressed === "true" && !document.hidden;

  async function update() {
    const began = performance.now();
    if (wanted()) {
      try {
        const response = await fetch(address(), { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
        if (wanted()) {
          await show(response);
          shownAt = new Date();
          complain();
        }
      } catch (error) {
        const reason = error.name === "Error" ? error.message : "The server does not answer.";
        complain(`This is how things stood at ${shownAt.toLocaleTimeString()}. ${reason}`);
      }
    }
    // A page that is slow to make asks less often, so that watching a busy server does not load it.
    setTimeout(update, Math.min(MAX_WAIT_MS, Math.max(MIN_WAIT_MS, 10 * (performance.now() - began))));
  }

  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    const live = toggle.ariaPressed !== "true";
    toggle.ariaPressed = String(live);
    toggle.textContent = live ? "Live" : "Held";
  });
  setTimeout(update, MIN_WAIT_MS);
}

function moveAmongRows(step) {
  const rows = [...document.querySelectorAll("[data-row], .alerts a")];
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

const shortcuts = new Map([
  ["/", () => document.getElementById("search")?.focus()],
  ["j", () => moveAmongRows(1)],
  ["k", () => moveAmongRows(-1)],
]);

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input, select, textarea");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !shortcuts.has(event.key)) return;
  event.preventDefault();
  shortcuts.get(event.key)();
});

// The second half of a double click must not send a form again, nor press a button on the page that follows.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest('form[method="post"] button')) event.preventDefault();
});

// The notice of an action is for this visit, not for a reload or a link sent to a colleague.
if (new URL(withNotice).searchParams.has("done")) {
  const plain = new URL(withNotice);
  plain.searchParams.delete("done");
  plain.searchParams.delete("count");
  history.replaceState(null, "", plain.pathname + plain.search);
  setTimeout(() => document.getElementById("notice")?.remove(), NOTICE_MS);
}

// A browser sends the name and secret in an address only when it is asked for them.
if (document.getElementById("sign-in") && new URL(document.baseURI).password) {
  const asking = new URL(document.baseURI);
  if (!asking.searchParams.has("auth")) {
    asking.searchParams.set("auth", "basic");
    location.replace(asking);
  }
}

const toggle = document.getElementById("live");
if (toggle) keepUpToDate(toggle);
