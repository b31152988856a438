// Keeps the state of a page's controls in its query string, so that links and the Back button restore it.
"use strict";

const stateListeners = [];
let parameters = new URLSearchParams(location.search);

// Calls `listener` now, and whenever the parameters change.
function addStateListener(listener) {
  stateListeners.push(listener);
  listener();
}

function notifyStateListeners() {
  parameters = new URLSearchParams(location.search);
  for (const listener of stateListeners) listener();
}

// Sets each entry of `changes`, or removes it if its value is empty, and stores `state` in `history.state`.
// `replace` reuses the current history entry.
function updateParameters(changes, { replace = false, hash = "", state = null } = {}) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  url.hash = hash;
  history[replace ? "replaceState" : "pushState"](state, "", url);
  notifyStateListeners();
}

addEventListener("popstate", notifyStateListeners);
