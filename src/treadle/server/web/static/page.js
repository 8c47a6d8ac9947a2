// The server renders everything. This starts the scripts that post its forms, keep its parts up to
// date and follow a session's stream.

import { prepareComposer } from "./composer.js";
import { prepareConversation } from "./conversation.js";
import { $, $$, localizeTimes } from "./dom.js";
import { restoreDrafts } from "./drafts.js";
import "./forms.js";
import { track, watch } from "./live.js";

function preparePairing(form) {
  const known = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];
  form.elements.name.value = known.find((it) => navigator.userAgent.includes(it)) ?? "A browser";
  form.elements.code.value = location.hash.slice(1);
  // A link that differs from the open one only in its code loads no new page.
  addEventListener("hashchange", () => location.reload());
  if (form.dataset.now === "true") form.requestSubmit();
}

$$("[data-live], [data-in-place]").forEach(track);
$$("[data-watch]").forEach(watch);
localizeTimes(document);
restoreDrafts(document);
if ($("#pair")) preparePairing($("#pair"));
if ($(".composer textarea")) prepareComposer($(".composer textarea"));
if ($("#log")) prepareConversation();
// Going back can restore a page as it was left.
addEventListener("pageshow", (event) => event.persisted && location.reload());
