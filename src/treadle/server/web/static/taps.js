// No tap does what the user did not see. Two rules hold for every control of every page:
// - While a finger keeps tapping one spot, only its first tap sends anything, and whatever comes to
//   that spot takes no tap, even on the next page. A shield over the spot takes them.
// - A button that has just appeared or moved takes no tap until it could have been seen.
// A tap that does not count says so.

import { $, $$, kept, nameOf } from "./dom.js";

// A finger that has rested for this long has stopped tapping.
const TAPPING_MS = 1000;
const SEEING_MS = 500;
const HINT_MS = 1500;
// A smaller move leaves a button under the finger that was aimed at it.
const STILL_PX = 6;
const CONTROLS = "button, a[href], summary, label, input, select";
const SENDERS = "form[method=post] button:not([type=button])";

const shield = Object.assign(document.createElement("div"), { id: "shield" });
const hint = Object.assign(document.createElement("div"), { id: "ignored", role: "status" });
// Outside an open dialog, nothing shows or takes a tap.
const topLayer = () => $("dialog[open]") ?? document.documentElement;
// The latest tap: its place and time, the control that it hit, and whether that sent something.
let tap = kept.get("tap");
const isTapping = () => tap && Math.abs(Date.now() - tap.at) < TAPPING_MS;

function remember(latest) {
  kept.set("tap", (tap = latest));
  guard();
}

let frame;
function guard() {
  cancelAnimationFrame(frame);
  if (!isTapping()) return shield.remove();
  frame = requestAnimationFrame(guard);
  const there = document.elementFromPoint(tap.x, tap.y)?.closest(CONTROLS);
  if (!(tap.sent || shield.isConnected || (there && nameOf(there) !== tap.name))) return;
  Object.assign(shield.style, { left: `${tap.x}px`, top: `${tap.y}px` });
  if (shield.parentNode !== topLayer()) topLayer().append(shield);
}

let hintTimer;
function explain({ clientX: x, clientY: y }, text) {
  topLayer().append(hint);
  hint.textContent = text;
  const [half, height] = [hint.offsetWidth / 2 + 4, hint.offsetHeight + 4];
  // Above the finger, and on the screen.
  hint.style.left = `${Math.min(Math.max(x, half), innerWidth - half)}px`;
  hint.style.top = `${Math.max(y - 28, height)}px`;
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => hint.remove(), HINT_MS);
}

function onPointerDown(event) {
  const isHit = (button) => {
    const { left, right, top, bottom } = button.getBoundingClientRect();
    return left <= event.clientX && event.clientX <= right && top <= event.clientY && event.clientY <= bottom;
  };
  if (event.target === shield) {
    remember({ ...tap, at: Date.now() });
    explain(event, "Only the first tap counted. Wait a second to tap here.");
  } else if ($$("[data-settling]", topLayer()).some(isHit)) {
    explain(event, "This has just changed. Look, and tap again.");
  } else {
    hint.remove();
  }
}

function onClick(event) {
  if (event.target === shield) return event.stopPropagation();
  const control = event.target.closest(CONTROLS);
  // A click by keyboard has no place, and nothing moves under a field that is being filled in.
  if (!event.detail || !control?.matches("button, a, summary")) return;
  const sent = control.matches(SENDERS) && !$(":invalid", control.form);
  remember({ x: event.clientX, y: event.clientY, at: Date.now(), name: nameOf(control), sent });
}

function places() {
  const seen = new Map();
  for (const button of $$(SENDERS)) {
    const box = button.getBoundingClientRect();
    if (box.width && box.bottom > 0 && box.top < innerHeight) seen.set(button, box);
  }
  return seen;
}

const settling = new WeakMap();

/** Makes a change that the user did not ask for at this moment, such as a refresh. */
export function steadily(change) {
  const before = [...places()].map(([button, box]) => [nameOf(button), box]);
  change();
  for (const [button, box] of places()) {
    const isNear = (old) => Math.hypot(old.x - box.x, old.y - box.y) <= STILL_PX;
    if (before.some(([name, old]) => isNear(old) && name === nameOf(button))) continue;
    button.dataset.settling = "";
    clearTimeout(settling.get(button));
    settling.set(button, setTimeout(() => delete button.dataset.settling, SEEING_MS));
  }
}

addEventListener("click", onClick, true);
addEventListener("pointerdown", onPointerDown, true);
// The focus stays where it was, and a double tap selects no text.
shield.addEventListener("mousedown", (event) => event.preventDefault());
addEventListener("keydown", (event) => {
  const presses = event.key === "Enter" && event.target.matches("button, a, input");
  if (presses && event.repeat) event.preventDefault();
});
guard();
