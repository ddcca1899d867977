// The banner that offers another stored draft of this track, or reports that drafts cannot be stored.

function formatRecord(record) {
  if (!record.savedAt) return "A page of an earlier version stored a draft for a track of this length.";
  const date = new Date(record.savedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `There is another draft of ${matchesAnalysis(record) ? "this track" : "a different analysis"}, from ${date}.`;
}

function initializeDraftBanner() {
  const dismissedRecords = new Set();
  const getRecordId = ({ key, savedAt }) => `${key}:${savedAt}`;
  let record;

  function renderBanner() {
    record = session.history.otherRecords.find(candidate => !dismissedRecords.has(getRecordId(candidate)));
    getElement("other-draft").hidden = !record;
    setText(getElement("other-draft-text"), record ? formatRecord(record) : "");
    getElement("storage-warning").hidden = !session.history.hasStorageFailed;
  }

  session.on(["history"], renderBanner);
  for (const type of ["storage", "focus"]) addEventListener(type, renderBanner);
  getElement("open-draft").onclick = () => {
    session.history.openRecord(record);
    session.refreshViews();
    showNotice("Opened the other draft");
  };
  getElement("delete-draft").onclick = () => {
    const { key } = record;
    if (confirm("Delete the other draft? This cannot be undone.")) deleteRecord(key);
    renderBanner();
  };
  getElement("dismiss-draft").onclick = () => {
    dismissedRecords.add(getRecordId(record));
    renderBanner();
  };
}
