"use strict";

// The pages are whole without this file. It adds the filters, the copy buttons and where boxes are scrolled to.

function setUpFilters(form) {
  const fields = [...form.elements].filter((field) => field.name);
  const engines = [...document.querySelectorAll(".engine")].map((section) => ({
    section,
    rows: [...section.querySelectorAll("tbody tr")].map((element) => ({
      element,
      hardware: element.dataset.hardware.split(" "),
      text: `${element.cells[0].textContent} ${element.dataset.reasons}`.toLowerCase(),
    })),
  }));
  // A filter that picks cells frames them through one rule, which costs nothing for rows out of view.
  const framing = new CSSStyleSheet();
  document.adoptedStyleSheets = [framing];
  let framed = "";

  function apply() {
    const chosen = Object.fromEntries(new FormData(form));
    const words = chosen.q.toLowerCase().split(/\s+/).filter(Boolean);
    const classes = [chosen.verdict, chosen.surprises && "surprise"].filter(Boolean);
    const cells = classes.length ? `td.${classes.join(".")}` : "";
    document.body.classList.toggle("compact", Boolean(chosen.compact));
    let shown = 0;
    let all = 0;
    for (const { section, rows } of engines) {
      const isChosen = !chosen.engine || chosen.engine === section.dataset.engine;
      const before = shown;
      for (const { element, hardware, text } of rows) {
        const matches =
          isChosen &&
          (!chosen.hardware || hardware.includes(chosen.hardware)) &&
          words.every((word) => text.includes(word)) &&
          (!cells || element.querySelector(cells) !== null);
        // Kept in the layout, at no height: a row that leaves it is built anew when it comes back.
        element.classList.toggle("filtered", !matches);
        shown += matches;
      }
      all += rows.length;
      section.hidden = shown === before;
    }
    if (cells !== framed) framing.replaceSync(cells ? `.grid ${cells} { background: var(--frame); }` : "");
    framed = cells;
    document.getElementById("shown").value = `${shown} of ${all} row${all === 1 ? "" : "s"}`;
    document.getElementById("nothing").hidden = shown > 0;
    if (cells) {
      for (const { section } of engines) reveal(section.querySelector(`tr:not(.filtered) ${cells}`));
    }
  }

  function readAddress() {
    const query = new URLSearchParams(location.search);
    for (const field of fields) {
      const value = query.get(field.name) ?? "";
      if (field.type === "checkbox") field.checked = value === field.value;
      else field.value = value;
      if (field.selectedIndex < 0) field.selectedIndex = 0;
    }
    apply();
  }

  function writeAddress() {
    const address = new URL(location);
    address.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    apply();
    history.replaceState(null, "", address);
  }

  form.addEventListener("input", writeAddress);
  form.addEventListener("submit", (event) => event.preventDefault());
  document.getElementById("clear").addEventListener("click", () => {
    const compact = form.elements.compact.checked;
    form.reset();
    form.elements.compact.checked = compact;
    writeAddress();
  });
  addEventListener("popstate", readAddress);
  readAddress();
}

// Scroll a table sideways until a cell's column is in view.
function reveal(cell) {
  const grid = cell?.closest(".grid");
  if (!grid) return;
  const headings = grid.querySelector("thead tr").cells;
  const column = headings[cell.cellIndex].getBoundingClientRect();
  const right = grid.getBoundingClientRect().left + grid.clientLeft + grid.clientWidth;
  if (column.right > right || column.left < headings[0].getBoundingClientRect().right) {
    grid.scrollLeft += column.right - right;
  }
}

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
  for (const block of parent.querySelectorAll("pre.at-end")) block.scrollTop = block.scrollHeight;
}

document.querySelectorAll("pre.command").forEach(addCopyButton);
showEnds(document);
document.addEventListener("toggle", (event) => showEnds(event.target), true);
for (const grid of document.querySelectorAll(".grid")) {
  reveal([...grid.querySelectorAll("thead th:not(.aside, .lead)")].at(-1)); // The newest release.
}
for (const nights of document.querySelectorAll(".nights")) nights.scrollLeft = nights.scrollWidth;
const filters = document.getElementById("filters");
if (filters) setUpFilters(filters);
