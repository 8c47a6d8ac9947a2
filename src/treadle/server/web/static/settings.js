// A new device most likely reaches the daemon as this one does. Only the browser knows how that is.

import { $ } from "./dom.js";

const address = $("[name=url]");
const isLocal = ["127.0.0.1", "[::1]", "localhost"].includes(location.hostname);
if (!isLocal || !address.value) address.value = location.origin;
