// The dialog that changes a segment's label, which is a letter or a custom name, and its function.

/** Render a button for each of `choices`, { value, text, color }, which calls `onSelect(value)`. */
function renderChoices(parent, choices, onSelect) {
  const createButton = () => Object.assign(document.createElement("button"), { type: "button" });
  renderChildren(parent, choices, createButton, (button, { value, text, color }) => {
    button.textContent = text ?? value;
    button.value = value;
    button.classList.toggle("letter", Boolean(color));
    button.style.setProperty("--color", color ?? "");
    button.onclick = () => onSelect(value);
  });
}

function markSelectedChoice(parent, value) {
  for (const button of parent.children) button.setAttribute("aria-pressed", button.value === value);
}

/** Normalize typed text to a label. Scores ignore case, so "b" becomes the letter "B". */
function normalizeLabel(text, existingLabels) {
  const label = toSingleLine(text).normalize().replace(/\s+/g, " ").trim();
  if (existingLabels.includes(label)) return label;
  const existingLetter = existingLabels.find(existing => existing.length <= 3 && existing.toLowerCase() === label.toLowerCase());
  return existingLetter ?? (/^[a-z]$/.test(label) ? label.toUpperCase() : label);
}

/** Return the function that a new label implies: that of other segments with the label, or the one that it names. */
function inferFunction(segment, label, segmentsByLabel) {
  if (label === segment.label) return segment.function;
  if (segmentsByLabel.has(label)) return segmentsByLabel.get(label).function;
  return parseFunction(label) ?? segment.function;
}

function openRenameDialog(index) {
  const { level, segments, segmentNoun } = session;
  const segment = segments[index];
  const dialog = getElement("rename");
  const input = getElement("label");
  const segmentsByLabel = new Map(segments.filter(({ label }) => label).map(other => [other.label, other]));
  const repeatCount = segments.filter(other => other !== segment && other.label === segment.label).length;
  let selectedFunction;  // undefined until the user selects one, and null for none

  /** Return the segment's new fields, and those of its repeats, whose function changes only if one was selected. */
  function readFields() {
    const label = normalizeLabel(input.value, [...segmentsByLabel.keys()]);
    if (level === "phrases") return { fields: { label }, repeatFields: { label } };
    if (selectedFunction === undefined) {
      return { fields: { label, function: inferFunction(segment, label, segmentsByLabel) }, repeatFields: { label } };
    }
    const fields = { label, function: selectedFunction };
    return { fields, repeatFields: fields };
  }

  function updateDialog() {
    const { fields, repeatFields } = readFields();
    markSelectedChoice(getElement("label-choices"), formatLabel(fields.label, level));
    markSelectedChoice(getElement("function-choices"), fields.function ?? "");
    const repeats = repeatCount > 1 ? `${repeatCount} repeats` : "repeat";
    const scope = "function" in repeatFields ? "name and function" : "name only";
    setText(getElement("all-repeats").lastElementChild, `Also change its ${repeats} (${scope})`);
  }

  const labelChoices = [...segmentsByLabel.values()].map(other => ({
    value: formatLabel(other.label, level),
    color: getSegmentColor(other, level),
  }));
  labelChoices.unshift({ value: formatLabel(findUnusedLetter(segments), level), text: "New letter" });
  renderChoices(getElement("label-choices"), labelChoices, value => {
    input.value = value;
    updateDialog();
  });
  const functionChoices = [...settings.functions.map(value => ({ value })), { value: "", text: "none" }];
  renderChoices(getElement("function-choices"), functionChoices, value => {
    selectedFunction = value || null;
    updateDialog();
  });
  getElement("rename-title").textContent = `Rename the ${segmentNoun} at ${formatTimestamp(segment.start, 1)}`;
  getElement("function-field").hidden = level === "phrases";
  getElement("all-repeats").hidden = repeatCount === 0;
  getElement("rename-all").checked = false;
  input.value = formatLabel(segment.label, level);
  input.oninput = updateDialog;
  input.form.onsubmit = () => {
    const { fields, repeatFields } = readFields();
    const edited = renameSegment(session.structure, level, index, fields, getElement("rename-all").checked ? repeatFields : {});
    if (edited) session.commitEdit(edited, `Renamed to ${formatCaption(edited[level][index], level)}`);
  };
  getElement("cancel").onclick = () => dialog.close();
  updateDialog();
  dialog.showModal();
  // On a phone, the on-screen keyboard would cover the choices.
  if (matchMedia("(pointer: coarse)").matches) getElement("cancel").focus();
  else input.select();
}
