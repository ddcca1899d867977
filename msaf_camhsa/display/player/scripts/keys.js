// Keyboard shortcuts.

const SHORTCUTS = {
  " ": "play", arrowleft: "previous", arrowright: "next", r: "repeat", l: "loop", ",": "stepBack", ".": "stepForward",
  b: "focusHandle", s: "split", m: "merge", n: "rename", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", 0: "fit",
};
const PUNCTUATION_BY_CODE = { Comma: ",", Period: "." };
const REPEATABLE_ACTIONS = new Set(["stepBack", "stepForward", "zoomIn", "zoomOut", "undo", "redo"]);

/** Return the pressed key in lower case. On a non-Latin layout, return the Latin key at the same position. */
function getLatinKey({ key, code }) {
  const isLatin = /^[\p{ASCII}\p{Script=Latin}]+$/u.test(key);
  if (isLatin) return key.toLowerCase();
  return PUNCTUATION_BY_CODE[code] ?? code.replace(/^Key/, "").toLowerCase();
}

function findShortcutAction(event) {
  const key = getLatinKey(event);
  if (event.altKey) return undefined;
  if (!event.ctrlKey && !event.metaKey) return SHORTCUTS[key];
  if (key === "z") return event.shiftKey ? "redo" : "undo";
  return key === "y" ? "redo" : undefined;
}

/** Return whether the focused control handles this key itself. */
function isHandledByControl({ target, key, ctrlKey, metaKey }) {
  if (target.matches("select")) return !ctrlKey && !metaKey;
  if (target.matches("[type=number]")) return key !== " ";
  return target.matches("button, input") && (key === " " || key === "Enter");
}

/** Handle Space on a segment's button. It pauses even if playback has left that segment. */
function handleSegmentSpace(event) {
  event.preventDefault();
  if (event.repeat) return;
  if (!session.playback.isPlaying) return event.target.click();
  session.playback.pause();
  session.seek(session.time);  // moves the focus to the current segment, from which the next Space resumes
}

function initializeKeys() {
  document.onkeydown = event => {
    if (getElement("rename").open) return;
    if (event.key === " " && event.target.matches(".block, .name button")) return handleSegmentSpace(event);
    if (isHandledByControl(event)) {
      if (event.repeat && event.key === "Enter") event.preventDefault();
      return;
    }
    const actionName = findShortcutAction(event);
    if (!actionName) return;
    event.preventDefault();
    if (!event.repeat || REPEATABLE_ACTIONS.has(actionName)) runAction(actionName);
  };

  // A control that was operated with a pointer does not retain the focus, so that Space toggles playback afterwards.
  const player = getElement("player");
  let usesPointer = false;
  player.addEventListener("pointerdown", () => { usesPointer = true; });
  document.addEventListener("keydown", () => { usesPointer = false; }, { capture: true });
  player.addEventListener("change", event => { if (usesPointer) event.target.blur(); });
  player.addEventListener("click", event => {
    if (event.detail > 0 && !event.target.closest("label, select")) document.activeElement.blur();
  }, { capture: true });
}
