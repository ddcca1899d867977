// Captions of segments. The patterns come from annotations/labels.py and annotations/captions.py, and the tests compare
// each function with its Python counterpart.

const FUNCTION_RULES = settings.functionRules.map(([name, pattern]) => ({ name, pattern: new RegExp(pattern) }));
const CAPTION_PATTERNS = settings.captionPatterns.map(pattern => new RegExp(pattern));

const toSingleLine = text => text.replace(/[\p{Cc}\p{Cs}\u2028\u2029\ufffe\uffff]/gu, " ");

/** Return the function that the words of `label` name, or null. */
function parseFunction(label) {
  const words = label.trim().toLowerCase();
  return FUNCTION_RULES.find(rule => rule.pattern.test(words))?.name ?? null;
}

/** Return the function, or "" if the label already names it, as "Verse 2" and "Refrain" do. */
function getDisplayedFunction(segment) {
  return [null, segment.label, parseFunction(segment.label)].includes(segment.function) ? "" : segment.function;
}

/** Return the label for display. Phrase letters are in lower case, because they are independent of section letters. */
const formatLabel = (label, level) => level === "phrases" && /^[A-Z]{1,3}$/.test(label) ? label.toLowerCase() : label;

function formatCaption(segment, level) {
  return toSingleLine(`${formatLabel(segment.label, level)} ${getDisplayedFunction(segment)}`).trim();
}

function parseCaption(caption) {
  const match = CAPTION_PATTERNS.map(pattern => pattern.exec(caption)).find(Boolean);
  if (!match) return { label: caption, function: parseFunction(caption) };
  const standardFunction = settings.functions.find(name => name === match[2]?.toLowerCase());
  return { label: match[1] ?? "", function: standardFunction ?? match[2] ?? null };
}

/** Return the shortest caption from which `parseCaption` restores the label and any function. */
function encodeCaption(segment) {
  const label = toSingleLine(segment.label).trim();
  const name = toSingleLine(segment.function ?? "").replaceAll("]", ")").trim();
  if (!name) return label && parseCaption(label).label === label ? label : `${label} [no function]`.trimStart();
  const shortCaption = [label, `${label} ${name}`, `${label} [${name}]`].find(caption => {
    const parsed = parseCaption(caption);
    return parsed.label === label && parsed.function === name;
  });
  return shortCaption ?? `${label} [function: ${name}]`.trimStart();
}
