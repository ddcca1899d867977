// The practice controls: speed, loops over bars, and the count-in.

const MIN_SELECTION_PIXELS = 8;  // a shorter mouse drag on the waveform is a click

const clampBarNumber = barNumber => clamp(Math.round(barNumber), 1, session.grid.downbeats.length);

function initializeBarInputs() {
  const firstInput = getElement("first-bar");
  const lastInput = getElement("last-bar");
  let renderedLoop;
  session.on(["edit", "move"], event => {
    const { loop, grid } = session;
    if (event.type === "move" && loop === renderedLoop) return;
    renderedLoop = loop;
    firstInput.value = loop ? clampBarNumber(grid.getBarNumber(loop.start + settings.beatTolerance)) : "";
    lastInput.value = loop ? clampBarNumber(grid.getBarNumber(loop.end - settings.beatTolerance)) : "";
    for (const input of [firstInput, lastInput]) input.max = grid.downbeats.length;
  });
  for (const input of [firstInput, lastInput]) {
    input.onchange = () => {
      if (!input.value) return;
      const barNumber = clampBarNumber(Number(input.value));
      const firstBar = clampBarNumber(Number(firstInput.value) || session.grid.getBarNumber(session.time));
      if (input === firstInput) session.loopBars(barNumber, Math.max(barNumber, Number(lastInput.value)));
      else session.loopBars(Math.min(firstBar, barNumber), barNumber);
    };
  }
}

/** Make a click on the waveform seek, and a mouse drag loop the bars that it covers. */
function initializeWaveformPointer() {
  const canvas = getElement("waveform");
  let downTime;
  let isSelecting = false;
  canvas.onpointerdown = event => {
    downTime = viewport.toTime(event.clientX);
    isSelecting = false;
    if (event.pointerType !== "mouse" || event.button !== 0 || !session.grid.downbeats.length) return;
    canvas.setPointerCapture(event.pointerId);
    viewport.isDragging = true;
  };
  canvas.onlostpointercapture = event => { if (event.pointerType === "mouse") viewport.isDragging = false; };
  canvas.onpointermove = event => {
    if (event.pointerType !== "mouse" || !canvas.hasPointerCapture(event.pointerId)) return;
    const time = viewport.toTime(event.clientX);
    isSelecting ||= Math.abs(time - downTime) * viewport.pixelsPerSecond >= MIN_SELECTION_PIXELS;
    const barNumbers = [downTime, time].map(edge => clampBarNumber(session.grid.getBarNumber(edge)));
    if (isSelecting) session.loopBars(Math.min(...barNumbers), Math.max(...barNumbers));
  };
  canvas.onclick = event => session.seek(isSelecting ? session.loop.start : viewport.toTime(event.clientX));
}

function initializePractice() {
  const speedSelect = getElement("speed");
  for (let percent = 50; percent <= 125; percent += 5) speedSelect.add(new Option(`${percent}%`, percent / 100));
  speedSelect.value = 1;
  speedSelect.onchange = () => session.playback.setSpeed(Number(speedSelect.value));
  getElement("count-in").onchange = event => {
    session.playback.setCountIn(event.target.checked ? time => session.grid.buildCountIn(time) : null);
  };
  initializeBarInputs();
  initializeWaveformPointer();
}
