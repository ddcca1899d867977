// The sticky transport bar: an overview of the track, the current segment and the position.

const OVERVIEW_KEY_STEPS = { ArrowLeft: -5, ArrowDown: -5, ArrowRight: 5, ArrowUp: 5, Home: -duration, End: duration };

function renderOverview() {
  renderChildren(getElement("overview-sections"), session.structure.sections, createDiv, (element, section) => {
    positionElement(element, section);
    element.style.setProperty("--color", getSegmentColor(section, "sections"));
  });
}

function formatStatus() {
  const { playback, grid, time } = session;
  if (playback.isBuffering && document.readyState === "loading") return "Loading the audio";
  return playback.isWaitingForOutput ? "Starting the audio" : grid.formatPosition(time);
}

function renderPosition() {
  const { time, playback, segments, index } = session;
  renderLabel(getElement("now-letter"), segments[index]);
  setText(getElement("now-name"), getDisplayedFunction(segments[index]));
  setText(getElement("bar"), formatStatus());
  getElement("overview-playhead").style.left = toTrackPercent(time);
  const clockText = `${formatTimestamp(time)} / ${formatTimestamp(duration)}`;
  if (getElement("clock").textContent !== clockText) {
    getElement("clock").textContent = clockText;
    getElement("overview").setAttribute("aria-valuenow", Math.floor(time));
    getElement("overview").setAttribute("aria-valuetext", formatTimestamp(time));
  }
  const [icon, label] = getElement("play").children;
  const buttonText = playback.isPlaying ? "Pause" : "Play";
  if (label.textContent !== buttonText) icon.firstElementChild.setAttribute("href", `#icon-${buttonText.toLowerCase()}`);
  setText(label, buttonText);
  getElement("loop").setAttribute("aria-pressed", Boolean(session.loop));
}

function initializeTransport() {
  const overview = getElement("overview");
  session.on(["edit"], renderOverview);
  session.on(["edit", "move"], renderPosition);
  viewport.addEventListener("scroll", () => {
    getElement("overview-window").hidden = !viewport.canZoomOut;
    positionElement(getElement("overview-window"), viewport);
  });

  function seekToPointer(event) {
    const { left, width } = overview.getBoundingClientRect();
    session.seek(duration * (event.clientX - left) / width);
  }
  overview.setAttribute("aria-valuemax", Math.floor(duration));
  overview.onmousedown = event => event.preventDefault();  // the focus would redirect the arrow keys
  overview.onpointerdown = event => {
    overview.setPointerCapture(event.pointerId);
    seekToPointer(event);
  };
  overview.onpointermove = event => { if (overview.hasPointerCapture(event.pointerId)) seekToPointer(event); };
  overview.onkeydown = event => {
    const seconds = OVERVIEW_KEY_STEPS[event.key];
    if (!seconds || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    session.seek(session.time + seconds);
  };
}
