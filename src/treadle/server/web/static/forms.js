// Posts every form as JSON, and does what the reply says. A form's attributes:
//   data-meant   more of the body, as JSON: the item and the state that it was rendered for
//   data-ask     a question to put first
//   data-then    the page to go to afterwards
//   data-keyed   it gets a key, and is sent again until it is answered
//   data-clears  its texts are emptied once they have been sent
// After a reply that is no error, the form gets the event `sent`, with the reply as its detail.

import { $, $$, RETRY_MS, kept, localizeTimes, parse, setOffline, sleep, toast } from "./dom.js";
import { fill, forgetDrafts, restoreDrafts } from "./drafts.js";
import { refresh, watch } from "./live.js";
import { steadily } from "./taps.js";

const LAST_RETRY_MS = 10000;

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function inBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
}

async function bodyOf(form, submitter) {
  const body = Object.fromEntries(new FormData(form, submitter));
  for (const box of $$("[type=checkbox][name]", form)) body[box.name] = box.checked;
  for (const field of $$("[type=file][name]", form)) {
    const most = Number(field.dataset.mostBytes ?? Infinity);
    if ([...field.files].reduce((sum, file) => sum + file.size, 0) > most) {
      throw new Error(`The files are over ${most / 1e6} MB together. Choose fewer or smaller ones.`);
    }
    body[field.name] = await Promise.all([...field.files].map(inBase64));
  }
  return { ...body, ...JSON.parse(form.dataset.meant || "{}") };
}

/** Only what has a key is sent again, until it is answered. */
export async function post(address, body, method = "POST") {
  const request = {
    method,
    headers: { "Content-Type": "application/json", "X-Treadle-Proof": localStorage.proof ?? "" },
    body: JSON.stringify(body),
  };
  for (let pause = RETRY_MS; ; pause = Math.min(2 * pause, LAST_RETRY_MS)) {
    try {
      const response = await fetch(address, request);
      if (response.status === 413) return { error: "That is too large to send." };
      const reply = await response.json();
      setOffline(false);
      return reply;
    } catch {
      if (!body.key) return { error: "No answer came. Look whether it worked, and try again." };
      setOffline(true);
      await sleep(pause);
    }
  }
}

/** A reload can cut a send off and bring its text back. Sent again, it has the key that it had. */
async function send(form, body) {
  const [address, method] = [form.getAttribute("action"), form.dataset.method || "POST"];
  if (!("keyed" in form.dataset)) return post(address, body, method);
  const [slot, text] = [`unanswered ${address}`, JSON.stringify(body)];
  const key = kept.get(slot)?.text === text ? kept.get(slot).key : newKey();
  kept.set(slot, { text, key });
  const reply = await post(address, { ...body, key }, method);
  kept.set(slot, null);
  return reply;
}

/** An error names a field as the API does. The reader knows it by its label. */
function tell(form, { error, hint }) {
  const text = `${error}\n${hint ?? ""}`.trim().replace(/`(\w+)`/g, (quoted, name) => {
    const label = form.elements[name]?.labels?.[0]?.firstChild.textContent.trim();
    return label ? `“${label}”` : quoted;
  });
  toast(text);
}

/** The user may have typed on while it was being sent. */
function clear(form, body) {
  for (const field of $$("textarea, input:not([type])", form)) {
    const sent = body[field.name];
    if (sent && field.value.startsWith(sent)) fill(field, field.value.slice(sent.length));
  }
}

function showNotice(html, takesFocus) {
  const notices = $("#notices");
  for (const old of $$(":scope > :not([data-watch])", notices)) old.remove();
  const fresh = [...parse(html).children];
  notices.append(...fresh);
  fresh.filter((each) => each.dataset.watch).forEach(watch);
  localizeTimes(notices);
  restoreDrafts(notices);
  fresh[0]?.scrollIntoView({ block: "start" });
  if (takesFocus || $(".asks", notices)) fresh[0]?.focus({ preventScroll: true });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (event.defaultPrevented || !form.matches("[method=post]")) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.ask && !confirm(form.dataset.ask))) return;
  form.ariaBusy = "true";
  toast("");
  const body = await bodyOf(form, event.submitter).catch((error) => error);
  const reply = body instanceof Error ? { error: body.message } : await send(form, body);
  if (reply.error) {
    form.ariaBusy = null;
    tell(form, reply);
    return refresh();
  }
  if (reply.proof) localStorage.proof = reply.proof;
  const next = reply.go ?? form.dataset.then?.replace("{id}", reply.id);
  const clears = "clears" in form.dataset;
  // A notice, such as a preview, leaves the form to be sent again.
  if (clears) clear(form, body);
  else if (next || !reply.html) forgetDrafts(form);
  // The form stays busy while the next page loads, or another tap would do the same again.
  if (next) return location.assign(next);
  form.ariaBusy = null;
  steadily(() => {
    form.dispatchEvent(new CustomEvent("sent", { bubbles: true, detail: reply }));
    if (reply.html !== undefined) showNotice(reply.html, !clears);
  });
  refresh();
});

// A list that is opened with the pointer applies its choice at once. By keyboard, each arrow key
// would load a page, so there the form's button does it.
let byPointer = false;
addEventListener("pointerdown", () => (byPointer = true));
addEventListener("keydown", () => (byPointer = false));
document.addEventListener("change", ({ target }) => {
  if (byPointer && target.matches("[data-submits]")) target.form.requestSubmit();
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("#toast")) toast("");
  const notice = target.closest("[data-close]")?.closest(".notice");
  if (!notice) return;
  notice.remove();
  ($(".composer textarea") ?? $("main")).focus({ preventScroll: true });
});
