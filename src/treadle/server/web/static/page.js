// The server renders everything. This posts forms as JSON, keeps parts of the page up to date,
// and follows a session's stream. It takes HTML from the server alone, and inserts all else as text.

const REFRESH_MS = 2500;
const RETRY_MS = 1000;
const LAST_RETRY_MS = 10000;
const TOAST_MS = 12000;
const MAX_OUTPUT_CHARS = 20000;

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const log = $("#log");
const composer = $(".composer textarea");

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** Puts times in the reader's zone, and each question, answer and result under its call. */
function dress(root) {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  for (const time of $$("time", root)) {
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
  }
  for (const part of $$(":not(.call) > [data-of]", root)) {
    const call = callOf(part.dataset.of);
    if (call && part.matches(".result")) $(".output", call)?.remove();
    call?.append(part);
  }
}

const callOf = (id) => $(`[data-call="${CSS.escape(id)}"]`);

let toastTimer;
function toast(text) {
  Object.assign($("#toast"), { textContent: text, hidden: !text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), TOAST_MS);
}

const setOffline = (offline) => ($("#offline").hidden = !offline);

/** A reader at the end of a conversation stays at its end. Sending a message begins one. */
let conversing = Boolean(log);
function keepingEnd(change) {
  const atEnd = conversing && innerHeight + scrollY >= document.body.scrollHeight - 80;
  change();
  if (atEnd) scrollTo(0, document.body.scrollHeight);
}

// Live parts

const rendered = new WeakMap();

/** A child that the server still renders the same is left alone, with its focus and its typing. */
function update(region, fresh) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const old = [...region.children];
  const wanted = [...fresh.children].map((child) => {
    const at = old.findIndex((each) => rendered.get(each) === child.outerHTML);
    if (at >= 0) return old.splice(at, 1)[0];
    rendered.set(child, child.outerHTML);
    return child;
  });
  for (const child of old) child.remove();
  wanted.forEach((child, at) => {
    if (region.children[at] !== child) region.insertBefore(child, region.children[at] ?? null);
  });
  dress(region);
  if (focused && !focused.isConnected) {
    const twin = $$("a, button", region).find((each) => nameOf(each) === nameOf(focused));
    (twin ?? $("main")).focus({ preventScroll: true });
  }
}

// The form's address tells one question's Allow from the next one's.
const nameOf = (it) => it.getAttribute("href") ?? `${it.form?.action} ${it.textContent}`;

let refreshing = false;
let stale = false;
async function refresh() {
  stale = true;
  if (refreshing || !$("[data-live]")) return;
  refreshing = true;
  while (stale) {
    stale = false;
    try {
      const response = await fetch($("main").dataset.source ?? location.href);
      if (response.status === 401) return location.reload();
      const page = parse(await response.text());
      setOffline(response.status >= 500);
      for (const region of $$("[data-live]")) {
        const fresh = $(`[data-live="${region.dataset.live}"]`, page);
        if (fresh) keepingEnd(() => update(region, fresh));
      }
    } catch {
      setOffline(true);
    }
    await sleep(200);
  }
  refreshing = false;
}

// Forms

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Only what has a key is sent again, until it is answered. */
async function post(form, body) {
  const request = {
    method: form.dataset.method || "POST",
    headers: { "Content-Type": "application/json", "X-Treadle-Proof": localStorage.proof ?? "" },
    body: JSON.stringify(body),
  };
  for (let pause = RETRY_MS; ; pause = Math.min(2 * pause, LAST_RETRY_MS)) {
    try {
      const response = await fetch(form.action, request);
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

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.ask && !confirm(form.dataset.ask))) return;
  const body = Object.fromEntries(new FormData(form, event.submitter));
  for (const box of $$("[type=checkbox]", form)) body[box.name] = box.checked;
  if ("keyed" in form.dataset) body.key = newKey();
  form.ariaBusy = "true";
  toast("");
  const reply = await post(form, body);
  if (reply.proof) localStorage.proof = reply.proof;
  const next = reply.go ?? form.dataset.then?.replace("{id}", reply.id);
  // The form stays busy while the next page loads, or another tap would do the same again.
  if (next && !reply.error) return location.assign(next);
  form.ariaBusy = null;
  if (reply.error) toast(`${reply.error}\n${reply.hint ?? ""}`.trim());
  else apply(form, body, reply);
  refresh();
});

// Going back can restore a page as it was left.
addEventListener("pageshow", (event) => event.persisted && location.reload());

function apply(form, body, reply) {
  // The user may have typed on while it was being sent.
  if (composer?.form === form && composer.value.startsWith(body.text)) {
    composer.value = composer.value.slice(body.text.length);
    conversing = true;
    scrollTo(0, document.body.scrollHeight);
  }
  if (composer) composer.value ||= reply.draft ?? "";
  offerCommands();
  if (reply.html === undefined) return;
  $("#notices").replaceChildren(parse(reply.html));
  $(".notice")?.scrollIntoView({ block: "start" });
  if (composer?.form !== form || $(".notice form")) $(".notice")?.focus({ preventScroll: true });
}

document.addEventListener("click", async (event) => {
  const target = event.target.closest("[data-close], [data-command], [data-earlier]");
  if (!target) return;
  event.preventDefault();
  if ("earlier" in target.dataset) return loadEarlier(target);
  if (target.dataset.command) composer.value = `${target.dataset.command} `;
  else target.closest(".notice").remove();
  offerCommands();
  composer?.focus();
});

function offerCommands() {
  if (!$("#commands")) return;
  const typed = composer.value.toLowerCase();
  const rows = $$("[data-command]");
  for (const row of rows) row.hidden = !typed || !row.dataset.command.startsWith(typed);
  $("#commands").hidden = rows.every((row) => row.hidden);
}

composer?.addEventListener("input", offerCommands);
composer?.addEventListener("keydown", (event) => {
  const hasKeyboard = matchMedia("(hover: hover)").matches || event.ctrlKey || event.metaKey;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
  event.preventDefault();
  composer.form.requestSubmit();
});

// The conversation

async function loadEarlier(link) {
  const page = parse(await (await fetch(link.href)).text());
  if (!link.isConnected || !$("#log", page)) return;
  const fromEnd = document.body.scrollHeight - scrollY;
  link.replaceWith(...$("#log", page).children);
  dress(log);
  ($("[data-earlier]") ?? $("main")).focus({ preventScroll: true });
  scrollTo(0, document.body.scrollHeight - fromEnd);
}

function show(told) {
  const typing = $("#typing");
  if (told.seq) {
    if (told.seq <= Number(log.dataset.seq)) return;
    log.dataset.seq = told.seq;
    log.append(parse(told.html));
    dress(log);
    refresh();
  } else if (told.type === "fragment") {
    typing.append(told.text);
  } else if (told.type === "progress") {
    typing.replaceChildren(told.text);
  } else if (told.type === "output") {
    const call = callOf(told.call);
    if (call && !$(".result", call)) call.append(parse('<pre class="result output"></pre>'));
    const output = call && $(".output", call);
    if (!output) return;
    output.textContent = (output.textContent + told.text).slice(-MAX_OUTPUT_CHARS);
    output.scrollTop = output.scrollHeight;
  } else {
    toast(told.text);
  }
}

/** A browser allows a host only a few connections, so a hidden tab holds none. */
let source;
function follow() {
  source?.close();
  $("#typing").replaceChildren();
  for (const output of $$(".output")) output.remove();
  if (document.hidden) return;
  const own = (source = new EventSource(`${log.dataset.stream}?after=${log.dataset.seq}`));
  own.onopen = () => setOffline(false);
  own.onmessage = (event) => keepingEnd(() => show(JSON.parse(event.data)));
  // By itself it gives up for good on a proxy's error page.
  own.onerror = async () => {
    own.close();
    setOffline(true);
    await sleep(RETRY_MS);
    if (source === own) follow();
  };
}

// Pairing

function preparePairing(form) {
  const known = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];
  form.elements.name.value = known.find((it) => navigator.userAgent.includes(it)) ?? "A browser";
  form.elements.code.value = location.hash.slice(1);
  if (form.dataset.now === "true") form.requestSubmit();
}

for (const child of $$("[data-live] > *")) rendered.set(child, child.outerHTML);
dress(document);
if ($("#pair")) preparePairing($("#pair"));
if (log) {
  scrollTo(0, document.body.scrollHeight);
  follow();
}
document.addEventListener("visibilitychange", () => {
  if (log) follow();
  if (!document.hidden) refresh();
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
