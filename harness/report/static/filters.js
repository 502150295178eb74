"use strict";

// The search box and the filters, which live in the address. Needs `tables` from columns.js.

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
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, framing];
  let framed = "";

  function apply() {
    const chosen = Object.fromEntries(new FormData(form));
    const words = chosen.q.toLowerCase().split(/\s+/).filter(Boolean);
    const classes = [chosen.verdict, chosen.surprises && "surprise"].filter(Boolean);
    const cells = classes.length ? `td.${classes.join(".")}` : "";
    const wasCompact = document.body.matches(".compact");
    document.body.classList.toggle("compact", Boolean(chosen.compact));
    const shown = new Set();
    for (const { section, rows } of engines) {
      const isChosen = !chosen.engine || chosen.engine === section.dataset.engine;
      const before = shown.size;
      for (const { element, hardware, text } of rows) {
        const matches =
          isChosen &&
          (!chosen.hardware || hardware.includes(chosen.hardware)) &&
          words.every((word) => text.includes(word)) &&
          (!cells || element.querySelector(cells) !== null);
        if (matches) shown.add(element);
      }
      section.hidden = shown.size === before;
    }
    // Scrolling measures the page, so it comes before the rows change: they are then laid out only once.
    for (const table of tables) {
      const found = cells && [...shown].find((row) => table.grid.contains(row))?.querySelector(cells);
      if (found) table.reveal(found.cellIndex);
      else if (wasCompact !== Boolean(chosen.compact)) table.reveal(table.newestRelease);
    }
    const all = engines.flatMap(({ rows }) => rows);
    // Kept in the layout, at no height: a row that leaves it is built anew when it comes back.
    for (const { element } of all) element.classList.toggle("filtered", !shown.has(element));
    if (cells !== framed) framing.replaceSync(cells ? `.grid ${cells} { background: var(--frame); }` : "");
    framed = cells;
    document.getElementById("shown").value = `${shown.size} of ${all.length} row${all.length === 1 ? "" : "s"}`;
    document.getElementById("nothing").hidden = shown.size > 0;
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

setUpFilters(document.getElementById("filters"));
