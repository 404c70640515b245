// Makes the lab's moves without reloading the page, and adds Play. The server decides everything
// that is drawn; without this script the same buttons and links load whole pages.

import { complain, here, show } from "./morph.js";

const PLAY_PAUSE_MS = 700;

const controls = () => document.getElementById("controls");
const afterMove = (move) => `lab?${new URLSearchParams({ moves: controls().elements.moves.value, do: move })}`;

// The current run of Play, if any; one that has been replaced stops.
let playing = null;
let queue = Promise.resolve();

function setPlaying(run) {
  playing = run;
  document.getElementById("play").ariaPressed = String(run !== null);
}

// Moves are made one at a time, each from the state that the one before left, so that quick clicks are not lost.
function go(address, remember = true) {
  queue = queue.then(async () => {
    try {
      const target = address();
      await show(await fetch(target));
      if (remember) history.pushState(null, "", target);
      complain();
      setPlaying(playing);
    } catch (error) {
      complain(error.message);
      setPlaying(null);
    }
  });
  return queue;
}

async function play() {
  const run = {};
  setPlaying(run);
  while (playing === run && controls().dataset.next) {
    await go(() => afterMove(controls().dataset.next));
    await new Promise((resolve) => setTimeout(resolve, PLAY_PAUSE_MS));
  }
  if (playing === run) setPlaying(null);
}

document.addEventListener("submit", (event) => {
  if (event.target !== controls()) return;
  event.preventDefault();
  const move = event.submitter.value;
  go(() => afterMove(move));
});

document.addEventListener("click", (event) => {
  const link = event.target.closest('main a[href^="lab"]');
  if (event.target.id === "play") {
    if (playing) setPlaying(null);
    else play();
  } else if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    setPlaying(null);
    go(() => link.getAttribute("href"));
  }
});

window.addEventListener("popstate", () => {
  setPlaying(null);
  go(here, false);
});
