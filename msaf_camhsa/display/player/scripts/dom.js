// The embedded data, and DOM and formatting utilities. Users' text is only assigned to textContent and attributes.

const getElement = id => document.getElementById(id);
const analysis = JSON.parse(getElement("structure").textContent);
const settings = JSON.parse(getElement("settings").textContent);
const duration = analysis.duration;
const TIME_TOLERANCE_SECONDS = 0.001;  // times are rounded to milliseconds

const clamp = (value, min, max) => Math.max(min, Math.min(value, max));
const wrapIndex = (index, length) => (index % length + length) % length;
const sumValues = values => values.reduce((sum, value) => sum + value, 0);
const roundTime = time => Math.round(time * 1000) / 1000;
const toTrackPercent = seconds => `${100 * seconds / duration}%`;
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const formatKey = key => settings.keyNames[key] ?? key ?? "";

/** Format seconds as minutes:seconds. Without decimals the value is truncated, as on a clock. */
function formatTimestamp(seconds, decimalCount = 0) {
  const scale = 10 ** decimalCount;
  const rounded = decimalCount ? Math.round(seconds * scale) / scale : Math.floor(seconds + 1e-6);
  const fieldWidth = decimalCount ? decimalCount + 3 : 2;
  return `${Math.floor(rounded / 60)}:${(rounded % 60).toFixed(decimalCount).padStart(fieldWidth, "0")}`;
}

/** Return the number of sorted `items` whose key is at most `value`. */
function bisectRight(items, value, getKey = item => item) {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (getKey(items[middle]) <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function positionElement(element, { start, end }) {
  element.style.left = toTrackPercent(start);
  element.style.width = toTrackPercent(end - start);
}

const cloneTemplate = id => getElement(id).content.firstElementChild.cloneNode(true);
const createDiv = () => document.createElement("div");
const getChildIndex = element => [...element.parentNode.children].indexOf(element);

/** Give `parent` one child per item. Children are reused, so that focus and drags survive an edit. */
function renderChildren(parent, items, createChild, updateChild) {
  const hadFocus = parent.contains(document.activeElement);
  for (let count = parent.children.length; count > items.length; count--) parent.lastElementChild.remove();
  for (let count = parent.children.length; count < items.length; count++) parent.append(createChild());
  [...parent.children].forEach((child, index) => updateChild(child, items[index], index));
  if (hadFocus && !parent.contains(document.activeElement)) focusButton(parent.lastElementChild ?? getElement("play"));
}

/** Focus the first button in `element`, or `element` itself if it contains none. */
function focusButton(element, options) {
  (element.querySelector("button") ?? element).focus(options);
}

let noticeTimer;

/** Show a status message, which screen readers also announce. */
function showNotice(text, seconds = 5) {
  getElement("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => { getElement("notice").textContent = ""; }, 1000 * seconds);
}
