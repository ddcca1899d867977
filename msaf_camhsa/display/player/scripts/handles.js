// The handles that move boundaries. Handle n is at the start of segment n + 1.
//
// Playback controls must not cause edits. A pointer therefore never focuses a handle, which would redirect the arrow
// keys, and a finger drags only a handle that it has tapped first, so that a swipe scrolls.

const MIN_DRAG_PIXELS = 3;
const AUTOSCROLL_MARGIN_PIXELS = 28;
const MIN_SNAP_PIXELS = 2.5;  // between beats; below it, boundaries snap to downbeats
const PREROLL_SECONDS = 2;
const HANDLE_KEY_DIRECTIONS = { ArrowLeft: -1, ArrowDown: -1, PageDown: -1, ArrowRight: 1, ArrowUp: 1, PageUp: 1 };

const isSnapEnabled = () => getElement("snap").checked;

/** Return the next beat or bar in `direction`. Without snapping or beats, the step is 0.1 s or 1 s. */
function stepBoundaryTime(time, direction, isLargeStep = false) {
  const beat = isSnapEnabled() ? session.grid.findNextBeat(time, direction, isLargeStep) : undefined;
  return beat ?? roundTime(time + direction * (isLargeStep ? 1 : 0.1));
}

/** Return the boundary time for a drag to `time`: within its limits, and on the grid if `usesSnap`. */
function constrainDragTime(time, { min, max }, usesSnap) {
  const { grid } = session;
  const clampedTime = clamp(roundTime(time), min, max);
  if (!usesSnap) return clampedTime;
  const usesBars = grid.beatSeconds * viewport.pixelsPerSecond < MIN_SNAP_PIXELS;
  let snappedTime = grid.findNearestBeat(clampedTime, usesBars) ?? clampedTime;
  if (snappedTime < min) snappedTime = grid.findNextBeat(min, 1) ?? min;
  if (snappedTime > max) snappedTime = grid.findNextBeat(max, -1) ?? max;
  return clamp(snappedTime, min, max);
}

function formatBoundary(time) {
  return [formatTimestamp(time, 2), session.grid.formatPosition(time)].filter(Boolean).join(", ");
}

function renderHandles() {
  const { segments } = session;
  renderChildren(getElement("handles"), segments.slice(1), () => cloneTemplate("handle"), (handle, segment, index) => {
    const { min, max } = getBoundaryLimits(segments, index + 1);
    // A handle extends at most halfway to its neighbours, so that handles do not overlap.
    const leftSeconds = getLength(segments[index]) / (index > 0 ? 2 : 1);
    handle.style.left = toTrackPercent(segment.start);
    handle.style.setProperty("--max-left", `${leftSeconds * viewport.pixelsPerSecond}px`);
    handle.style.setProperty("--max-right", `${getLength(segment) / 2 * viewport.pixelsPerSecond}px`);
    handle.setAttribute("aria-label", `Start of ${formatCaption(segment, session.level)}`);
    handle.setAttribute("aria-valuemin", min);
    handle.setAttribute("aria-valuemax", max);
    handle.setAttribute("aria-valuenow", segment.start);
    handle.setAttribute("aria-valuetext", formatBoundary(segment.start));
  });
}

/** Select `handle` for dragging, or deselect all handles if it is null. */
function selectHandle(handle) {
  for (const candidate of getElement("handles").children) candidate.classList.toggle("selected", candidate === handle);
}

function startDrag(handle, downEvent) {
  const index = getChildIndex(handle) + 1;
  const { level, structure } = session;
  const limits = getBoundaryLimits(structure[level], index);
  const grabOffset = viewport.toTime(downEvent.clientX) - structure[level][index].start;
  const listeners = new AbortController();
  const { signal } = listeners;
  let pointer = downEvent;
  let hasMoved = false;
  let boundaryTime;
  let edited = null;
  let animationFrame;

  function updatePreview() {
    const usesSnap = pointer.altKey ? !isSnapEnabled() : isSnapEnabled();
    const time = constrainDragTime(viewport.toTime(pointer.clientX) - grabOffset, limits, usesSnap);
    if (time === boundaryTime) return;
    boundaryTime = time;
    edited = moveBoundary(structure, level, index, time);
    session.previewEdit(edited);
    showNotice(formatBoundary(time));
  }

  function scrollNearEdge() {
    const { left, right } = viewport.element.getBoundingClientRect();
    const overshoot = pointer.clientX - clamp(pointer.clientX, left + AUTOSCROLL_MARGIN_PIXELS, right - AUTOSCROLL_MARGIN_PIXELS);
    const isMovingOutwards = overshoot !== 0 && Math.sign(overshoot) === Math.sign(pointer.clientX - downEvent.clientX);
    if (hasMoved && isMovingOutwards) {
      viewport.scrollTo(viewport.element.scrollLeft + clamp(overshoot / 4, -12, 12));
      updatePreview();
    }
    animationFrame = requestAnimationFrame(scrollNearEdge);
  }

  function finishDrag(shouldCommit) {
    listeners.abort();
    cancelAnimationFrame(animationFrame);
    viewport.isDragging = false;
    selectHandle(null);
    if (shouldCommit && edited) session.commitEdit(edited, `Moved to ${formatBoundary(boundaryTime)}`);
    else session.previewEdit(null);
  }

  handle.setPointerCapture(downEvent.pointerId);
  selectHandle(handle);
  viewport.isDragging = true;
  handle.addEventListener("pointermove", event => {
    pointer = event;
    hasMoved ||= Math.abs(event.clientX - downEvent.clientX) >= MIN_DRAG_PIXELS;
    if (hasMoved) updatePreview();
  }, { signal });
  handle.addEventListener("pointerup", () => finishDrag(true), { signal });
  handle.addEventListener("lostpointercapture", () => finishDrag(false), { signal });
  // Shortcuts are disabled during the drag, so that no other edit intervenes.
  addEventListener("keydown", event => {
    event.stopPropagation();
    if (event.key === "Escape") finishDrag(false);
  }, { signal, capture: true });
  scrollNearEdge();
}

let lastNudge = null;  // { index, level, initial, result }; consecutive key presses on one handle are one edit

function nudgeBoundary(index, time) {
  const { level, structure } = session;
  const continuesNudge = lastNudge?.result === structure && lastNudge.index === index && lastNudge.level === level;
  const initial = continuesNudge ? lastNudge.initial : structure;
  if (continuesNudge && time === initial[level][index].start) {
    session.history.undo();
    session.refreshViews();
  } else {
    const edited = moveBoundary(initial, level, index, time);
    if (!edited) return;
    session.commitEdit(edited, formatBoundary(time), continuesNudge);
    lastNudge = { index, level, initial, result: session.structure };
  }
  viewport.revealTime(time);
}

function removeBoundary(index) {
  const { level, structure } = session;
  const edited = mergeSegments(structure, level, index);
  if (edited) session.commitEdit(edited, `Merged into ${formatCaption(edited[level][index - 1], level)}`);
  else showNotice("A section starts here. Merge the sections first.");
}

/** Handle a key press on the handle at the start of segment `index`, and return whether the key has a function there. */
function handleBoundaryKey(index, event) {
  const time = session.segments[index].start;
  const direction = HANDLE_KEY_DIRECTIONS[event.key];
  if (direction) {
    const isLargeStep = event.key.startsWith("Page");
    nudgeBoundary(index, event.shiftKey ? roundTime(time + direction / 100) : stepBoundaryTime(time, direction, isLargeStep));
  } else if (event.key === "Enter") {
    if (!event.repeat) session.playFrom(Math.max(time - PREROLL_SECONDS, 0));
  } else if (event.key === "Delete" || event.key === "Backspace") {
    if (!event.repeat) removeBoundary(index);
  } else if (event.key === "Escape") {
    getElement(session.level).children[session.index].focus({ preventScroll: true });
  } else {
    return false;
  }
  return true;
}

function focusNearestHandle() {
  const { index, segments, time } = session;
  const startHandle = getElement("handles").children[index - 1];
  const endHandle = getElement("handles").children[index];
  const nearestHandle = time < getMidpoint(segments[index]) ? startHandle : endHandle;
  (nearestHandle ?? startHandle ?? endHandle)?.focus();
}

function initializeHandles() {
  const container = getElement("handles");
  let pointerType;
  session.on(["edit"], renderHandles);
  viewport.addEventListener("zoom", renderHandles);
  onCurrentSegmentChange(() => session.level, segmentIndex => {
    [...container.children].forEach((handle, index) => {
      handle.tabIndex = index === segmentIndex - 1 || index === segmentIndex ? 0 : -1;
    });
  });
  document.addEventListener("pointerdown", event => {
    if (viewport.isDragging) return;
    pointerType = event.pointerType;
    const handle = event.target.closest(pointerType === "mouse" ? ".handle" : ".handle.selected");
    if (handle && event.button === 0) startDrag(handle, event);
    else selectHandle(null);
  });
  container.onmousedown = event => event.preventDefault();
  container.onclick = event => {
    const handle = event.target.closest(".handle");
    if (!handle || pointerType === "mouse") return;
    selectHandle(handle);
    showNotice("Now drag the handle to move the boundary.");
  };
  container.onkeydown = event => {
    if (event.ctrlKey || event.metaKey || event.altKey || !handleBoundaryKey(getChildIndex(event.target) + 1, event)) return;
    event.preventDefault();
    event.stopPropagation();
  };
}
