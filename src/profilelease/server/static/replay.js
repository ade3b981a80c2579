// Ties the replay's frames to the timeline: it marks what followed the chosen frame, and its links choose one.

function markTimeline() {
  const chosen = document.querySelector("#replay :checked")?.value;
  let frame;
  for (const row of document.querySelectorAll(".timeline > li")) {
    frame = row.querySelector("[data-frame]")?.dataset.frame ?? frame;
    row.classList.toggle("in-frame", frame !== undefined && frame === chosen);
  }
}

document.addEventListener("change", ({ target }) => target.name === "frame" && markTimeline());

document.addEventListener("click", (event) => {
  const number = event.target.closest("[data-frame]")?.dataset.frame;
  const button = number && document.getElementById(`frame-${number}`);
  if (!button?.checkVisibility() || event.ctrlKey || event.metaKey || event.shiftKey) return; // it opens the image
  event.preventDefault();
  button.click();
  button.focus({ preventScroll: true });
  button.closest(".card").scrollIntoView({ block: "nearest" });
});

// console.js replaces a part when its content changes.
new MutationObserver(markTimeline).observe(document.getElementById("replay").parentElement, { childList: true });
markTimeline();
