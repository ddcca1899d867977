// The table of the selected level's segments.

const formatPercent = ratio => ratio == null ? "" : `${Math.round(100 * ratio)}%`;

function renderLabel(element, segment) {
  setText(element, formatLabel(segment.label, session.level));
  element.style.setProperty("--color", getSegmentColor(segment, session.level));
}

function renderTable() {
  const { grid, level } = session;
  const nonEmptyColumns = new Set();
  renderChildren(getElement("rows"), session.segments, () => cloneTemplate("row"), (row, segment) => {
    const cells = {
      start: formatTimestamp(segment.start, 1),
      end: formatTimestamp(segment.end, 1),
      bars: String(grid.countBars(segment) || ""),
      vocals: formatPercent(segment.vocals),
      confidence: formatPercent(segment.confidence),
      key: formatKey(segment.key),
      loudness: segment.loudness?.toFixed(1) ?? "",
    };
    for (const [column, text] of Object.entries(cells)) {
      setText(row.querySelector(`.${column}`), text);
      if (text) nonEmptyColumns.add(column);
    }
    renderLabel(row.querySelector(".letter"), segment);
    setText(row.querySelector(".function"), getDisplayedFunction(segment));
    row.querySelector(".edit button").setAttribute("aria-label", `Rename ${formatCaption(segment, level)}`);
  });
  getElement("rows").parentNode.dataset.columns = [...nonEmptyColumns].join(" ");
  getElement("levels").hidden = !session.structure.phrases.length;
  for (const button of getElement("levels").children) button.setAttribute("aria-pressed", button.dataset.level === level);
}

function initializeTable() {
  const rows = getElement("rows");
  let pauseIcon;
  session.on(["edit"], renderTable);
  onCurrentSegmentChange(() => session.level, index => markCurrentChild(rows, index));
  moveFocusOnSeek(rows);
  session.on(["edit", "move"], () => {
    const icon = session.playback.isPlaying ? rows.children[session.index].querySelector("use") : undefined;
    if (icon === pauseIcon) return;
    pauseIcon?.setAttribute("href", "#icon-play");
    icon?.setAttribute("href", "#icon-pause");
    pauseIcon = icon;
  });
  rows.onclick = event => {
    const index = getChildIndex(event.target.closest("tr"));
    if (event.target.closest(".edit")) openRenameDialog(index);
    else activateSegment(session.segments[index], event);
  };
  for (const button of getElement("levels").children) button.onclick = () => session.setLevel(button.dataset.level);
}
