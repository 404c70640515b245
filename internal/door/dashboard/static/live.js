// Keeps a live page up to date, and adds the keyboard shortcuts. Every page works without it.

import { complain, here, show } from "./morph.js";

const MIN_WAIT_MS = 2000;
const MAX_WAIT_MS = 15000;
const TIMEOUT_MS = 10000;

function keepUpToDate(toggle) {
  let shownAt = new Date();
  const wanted = () => toggle.ariaPressed === "true" && !document.hidden;

  async function update() {
    const began = performance.now();
    if (wanted()) {
      try {
        const response = await fetch(here(), { signal: AbortSignal.timeout(TIMEOUT_MS) });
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

// The notice of an action is for this visit, not for a reload or a link sent to a colleague.
if (document.getElementById("notice")) {
  const address = new URL(here());
  address.searchParams.delete("done");
  address.searchParams.delete("count");
  history.replaceState(null, "", address.pathname + address.search);
}

const toggle = document.getElementById("live");
if (toggle) keepUpToDate(toggle);
