// The timeline's lanes of sections, phrases and vocals, with the playhead and the loop. Sizes are in pixels.

const BLOCK_PADDING = 10;
const MIN_NAMED_WIDTH = 14;  // fits one rotated line
const MIN_WRAPPED_WIDTH = 44;
const MAX_ROTATED_LENGTH = 78;
const MAX_REQUESTED_WIDTH = 160;  // limits the effect of a long name on the initial scale
const measuringContext = document.createElement("canvas").getContext("2d");
const fontFamily = getComputedStyle(document.body).fontFamily;
const textWidths = new Map();

function measureText(text, font) {
  const cacheKey = `${font}:${text}`;
  if (!textWidths.has(cacheKey)) {
    measuringContext.font = `${font} ${fontFamily}`;
    textWidths.set(cacheKey, Math.ceil(measuringContext.measureText(text).width));
  }
  return textWidths.get(cacheKey);
}

/** Return the block width that shows a section's label and function on one line each. */
function measureName(section) {
  return BLOCK_PADDING + Math.max(measureText(section.label, "bold 15px"), measureText(getDisplayedFunction(section), "13px"));
}

/**
 * Return the initial pixels per second. It is 0, the whole track, if every section is wide enough to click and 70% of
 * the names fit horizontally. Otherwise it is the scale at which 90% fit.
 */
function selectInitialScale() {
  const sections = session.structure.sections.filter(isMusic);
  if (!sections.length) return 0;
  const targetWidth = matchMedia("(pointer: coarse), (max-width: 640px)").matches ? 44 : MIN_NAMED_WIDTH + 2;
  const nameScales = sections
    .map(section => Math.min(measureName(section), MAX_REQUESTED_WIDTH) / getLength(section))
    .sort((first, second) => first - second);
  // The limits of 2 s and 24 pixels per second keep one very short section from stretching the whole track.
  const targetScale = targetWidth / Math.max(Math.min(...sections.map(getLength)), 2);
  const getScale = quantile => {
    const nameScale = nameScales[Math.floor(quantile * (nameScales.length - 1))];
    return Math.min(Math.max(nameScale, targetScale), 24);
  };
  return getScale(0.7) * duration <= viewport.element.clientWidth ? 0 : 1.01 * getScale(0.9);
}

/** Return the `data-layout` of a section's name in a block of `width`. Names are rotated only if they cannot wrap. */
function selectNameLayout(section, width) {
  if (width < MIN_NAMED_WIDTH) return "none";
  if (width >= measureName(section)) return width >= 64 ? "all" : "names";
  const displayedFunction = getDisplayedFunction(section);
  const wordWidths = section.label.split(" ").map(word => measureText(word, "bold 13px"));
  const canWrap = BLOCK_PADDING + Math.max(...wordWidths, measureText(displayedFunction, "13px")) <= width;
  const canRotate = measureText(section.label, "bold 12px") <= MAX_ROTATED_LENGTH;
  if (width >= MIN_WRAPPED_WIDTH && (canWrap || !canRotate)) return "wrapped";
  if (width >= 2 * MIN_NAMED_WIDTH + 4) return "rotated";
  return section.label.length > 2 || !displayedFunction ? "rotated-label" : "rotated-function";
}

function updateNameLayouts(level) {
  [...getElement(level).children].forEach((block, index) => {
    const segment = session.structure[level][index];
    const width = getLength(segment) * viewport.pixelsPerSecond;
    if (level === "sections") block.dataset.layout = selectNameLayout(segment, width);
    else block.dataset.layout = width < 9 ? "none" : "names";
  });
}

function renderBlocks(level) {
  const { grid } = session;
  renderChildren(getElement(level), session.structure[level], () => cloneTemplate("block"), (block, segment) => {
    const [labelElement, functionElement, barsElement] = block.firstElementChild.children;
    positionElement(block, segment);
    block.style.setProperty("--color", getSegmentColor(segment, level));
    block.title = `${formatCaption(segment, level)}, ${formatTimestamp(segment.start, 1)} to ${formatTimestamp(segment.end, 1)}`;
    block.setAttribute("aria-label", block.title);
    setText(labelElement, formatLabel(segment.label, level));
    if (level === "sections") {
      const barCount = grid.countBars(segment);
      setText(functionElement, getDisplayedFunction(segment));
      setText(barsElement, barCount ? formatCount(barCount, "bar") : "");
    }
  });
  updateNameLayouts(level);
}

function renderVocals() {
  const segments = getMeasuredLevel(session.structure, "vocals");
  getElement("vocals-row").hidden = !segments.length;
  renderChildren(getElement("vocals"), segments, createDiv, (element, segment) => {
    positionElement(element, segment);
    element.style.height = `${100 * (segment.vocals ?? 0)}%`;
  });
}

function renderPlayhead() {
  getElement("playhead").style.transform = `translateX(${session.time * viewport.pixelsPerSecond}px)`;
  getElement("loop-range").hidden = !session.loop;
  if (session.loop) positionElement(getElement("loop-range"), session.loop);
}

/** Mark the child at `currentIndex` as current, and make it the only tab stop. */
function markCurrentChild(parent, currentIndex, isTabbable = true) {
  [...parent.children].forEach((child, index) => {
    child.setAttribute("aria-current", index === currentIndex);
    for (const button of child.matches("button") ? [child] : child.querySelectorAll("button")) {
      button.tabIndex = index === currentIndex && isTabbable ? 0 : -1;
    }
  });
}

/** Call `listener(index)` after each edit, and when the playhead enters another segment of the level `getLevel()`. */
function onCurrentSegmentChange(getLevel, listener) {
  let lastIndex;
  session.on(["edit", "move"], event => {
    const index = getSegmentIndex(session.structure[getLevel()], session.time);
    if (event.type === "edit" || index !== lastIndex) listener(index);
    lastIndex = index;
  });
}

/** Move the focus to the current child after each seek, if the focus is inside `parent`. */
function moveFocusOnSeek(parent, options) {
  session.on(["seek"], () => {
    const current = parent.querySelector(":scope > [aria-current=true]");
    if (parent.contains(document.activeElement) && !current.contains(document.activeElement)) focusButton(current, options);
  });
}

/** Play a clicked segment. A list row or a key press toggles playback instead if the segment contains the playhead. */
function activateSegment(segment, event) {
  const togglesPlayback = event.detail === 0 || event.target.closest("tr");
  if (togglesPlayback && containsTime(segment, session.time)) session.togglePlayback();
  else session.playSegment(segment);
}

function initializeLanes() {
  for (const level of LEVELS) {
    const lane = getElement(level);
    session.on(["edit"], () => renderBlocks(level));
    viewport.addEventListener("zoom", () => updateNameLayouts(level));
    onCurrentSegmentChange(() => level, index => markCurrentChild(lane, index, level === session.level));
    moveFocusOnSeek(lane, { preventScroll: true });
    lane.onclick = event => {
      const block = event.target.closest(".block");
      if (!block) return;
      session.setLevel(level);
      activateSegment(session.structure[level][getChildIndex(block)], event);
    };
  }
  session.on(["edit"], () => { getElement("phrases-row").hidden = !session.structure.phrases.length; });
  session.on(["edit"], renderVocals);
  session.on(["move"], renderPlayhead);
  viewport.addEventListener("zoom", renderPlayhead);
}
