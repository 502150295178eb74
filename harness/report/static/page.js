"use strict";

// Copy buttons, and where boxes are scrolled to.

function addCopyButton(block) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  const box = Object.assign(document.createElement("div"), { className: "copyable" });
  button.ariaLive = "polite";
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(block); // A page served over plain HTTP has no clipboard.
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  });
  block.replaceWith(box);
  box.append(block, button);
}

// A traceback's last line says the most.
function showEnds(parent) {
  for (const block of parent.querySelectorAll("pre.at-end:not(:has(.chosen))")) block.scrollTop = block.scrollHeight;
}

function setUpBlocks() {
  document.querySelectorAll("pre.command").forEach(addCopyButton);
  showEnds(document);
}

// A browser restores the place in the page after Back or a reload, but not the place within a table.
// Rows out of view have an estimated height, so the place is kept as a row and the distance from it.

const scrolling = [...document.querySelectorAll(".grid, .nights, .features")];
const folds = [...document.querySelectorAll("#summary details")];
const distance = (box, row) => row.getBoundingClientRect().top - box.getBoundingClientRect().top;

function keepPlace() {
  const boxes = scrolling.map((box) => {
    const rows = [...box.querySelectorAll("tbody tr")];
    const row = box.scrollTop ? rows.findIndex((one) => distance(box, one) >= 0) : -1;
    return { left: box.scrollLeft, row, offset: row < 0 ? box.scrollTop : distance(box, rows[row]) };
  });
  history.replaceState({ boxes, open: folds.map((fold) => fold.open), top: scrollY }, "");
}

function restorePlace() {
  const place = history.state;
  if (place?.boxes?.length !== scrolling.length) return;
  folds.forEach((fold, index) => (fold.open = place.open[index] ?? fold.open));
  const restore = () => {
    scrolling.forEach((box, index) => {
      const { left, row, offset } = place.boxes[index];
      const element = box.querySelectorAll("tbody tr")[row];
      box.scrollTo(left, element ? box.scrollTop + distance(box, element) - offset : offset);
    });
    scrollTo(0, place.top);
  };
  restore();
  requestAnimationFrame(() => requestAnimationFrame(restore)); // The rows in view now have their true height.
}

setUpBlocks();
document.addEventListener("toggle", (event) => showEnds(event.target), true);
for (const nights of document.querySelectorAll(".nights")) nights.scrollLeft = nights.scrollWidth;
if (scrolling.length) {
  let pause;
  const keepSoon = () => {
    clearTimeout(pause);
    pause = setTimeout(keepPlace, 200);
  };
  document.addEventListener("scroll", keepSoon, { capture: true, passive: true });
  document.addEventListener("click", (event) => event.target.closest("a") && keepPlace());
  addEventListener("beforeunload", keepPlace);
  document.addEventListener("DOMContentLoaded", restorePlace); // After the other scripts have chosen a place.
}
