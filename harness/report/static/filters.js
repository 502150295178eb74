"use strict";

// The search box and the filters, which live in the address. Needs `tables` from columns.js.

const YES = ["1", "true", "yes", "on"];
const NO = ["", "0", "false", "no", "off"];
const FAILING = "td:is(.reproduced, .other-failure, .flaky)";

class Row {
  constructor(element) {
    this.element = element;
    this.hardware = element.dataset.hardware.split(" ");
    this.text = `${element.cells[0].textContent} ${element.querySelector(".title").title}`.toLowerCase();
    this.symptom = element.dataset.symptom.toLowerCase();
    this.lines = element.dataset.reasons.split("\n"); // Each cell's data-words names its lines.
  }

  // Null if the row lacks one of the words. Otherwise the failing cells that have them, if any do.
  find(words) {
    const having = words.map((word) => this.lines.flatMap((line, index) => (line.includes(word) ? `${index}` : [])));
    const rest = words.filter((word, index) => !having[index].length);
    if (rest.some((word) => !this.text.includes(word) && !this.symptom.includes(word))) return null;
    const needed = having.filter((lines) => lines.length);
    // A title often quotes the error, so a word that is in both still leads to the cells.
    if (!needed.length) return words.some((word) => this.symptom.includes(word)) ? [...this.element.querySelectorAll(FAILING)] : [];
    const cells = [...this.element.querySelectorAll("td[data-words]")];
    const has = (cell, lines) => cell.dataset.words.split(" ").some((line) => lines.includes(line));
    const withAll = cells.filter((cell) => needed.every((lines) => has(cell, lines)));
    return withAll.length ? withAll : cells.filter((cell) => needed.some((lines) => has(cell, lines)));
  }
}

function setUpFilters(form) {
  const fields = [...form.elements].filter((field) => field.name);
  const engines = [...document.querySelectorAll(".engine")].map((section, index) => ({
    section,
    table: tables[index],
    rows: [...section.querySelectorAll("tbody tr")].map((element) => new Row(element)),
  }));
  // A filter that picks cells frames them through one rule, which costs nothing for rows out of view.
  const framing = new CSSStyleSheet();
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, framing];
  let framed = "";
  let found = [];
  // Values in the address that no filter has, by the filter's name. They match no row.
  const unknown = new Map();

  function apply() {
    const chosen = Object.fromEntries(new FormData(form));
    const words = chosen.q.toLowerCase().split(/\s+/).filter(Boolean);
    const classes = [chosen.verdict, chosen.surprises && "surprise"].filter(Boolean);
    const cells = classes.length && !unknown.size ? `td.${classes.join(".")}` : "";
    const wasCompact = document.body.matches(".compact");
    document.body.classList.toggle("compact", Boolean(chosen.compact));
    for (const cell of found) cell.classList.remove("found");
    found = [];
    const shown = new Set();
    for (const { section, table, rows } of engines) {
      const isChosen = !unknown.size && (!chosen.engine || chosen.engine === section.dataset.engine);
      const before = shown.size;
      let first = null;
      for (const row of isChosen ? rows : []) {
        if (chosen.hardware && !row.hardware.includes(chosen.hardware)) continue;
        const picked = cells && row.element.querySelector(cells);
        const hits = picked === null ? null : row.find(words);
        if (!hits) continue;
        shown.add(row.element);
        found.push(...hits);
        first ||= hits.findLast((cell) => !cells || cell.matches(cells)) || picked;
      }
      section.hidden = shown.size === before;
      // Scrolling measures the page, so it comes before the rows change: they are then laid out only once.
      if (first) table.reveal(columnOf(first));
      else if (wasCompact !== Boolean(chosen.compact)) table.reveal(table.newestRelease);
    }
    const all = engines.flatMap(({ rows }) => rows);
    // Kept in the layout, at no height: a row that leaves it is built anew when it comes back.
    for (const { element } of all) element.classList.toggle("filtered", !shown.has(element));
    for (const cell of found) cell.classList.add("found");
    if (cells !== framed) framing.replaceSync(cells ? `.grid ${cells} { background: var(--frame); }` : "");
    framed = cells;
    document.getElementById("shown").value = `${shown.size} of ${all.length} row${all.length === 1 ? "" : "s"}`;
    document.getElementById("nothing").hidden = shown.size > 0;
    const sentences = [...unknown].map(([name, value]) => `The filter “${name}” has no value “${value}”.`);
    const textContent = `${sentences.join(" ")} Choose another, or press Clear.`;
    Object.assign(document.getElementById("unknown"), { hidden: !unknown.size, textContent });
  }

  // A long summary may have pushed the cells that a search has found out of the window.
  function showFound() {
    if (found[0]?.getBoundingClientRect().bottom > innerHeight) form.scrollIntoView();
  }

  function forget(field) {
    unknown.delete(field.name);
    field.querySelector(".unknown")?.remove();
  }

  function readAddress() {
    const query = new URLSearchParams(location.search);
    for (const field of fields) {
      const value = query.get(field.name) ?? "";
      forget(field);
      if (field.type === "checkbox") {
        field.checked = YES.includes(value.toLowerCase());
        if (!field.checked && !NO.includes(value.toLowerCase())) unknown.set(field.name, value);
        continue;
      }
      field.value = value;
      if (field.selectedIndex < 0) {
        unknown.set(field.name, value);
        field.add(Object.assign(new Option(value, value, false, true), { className: "unknown" }));
      }
    }
    apply();
  }

  function writeAddress() {
    const address = new URL(location);
    const values = new Map([...new FormData(form), ...unknown]);
    address.search = new URLSearchParams([...values].filter(([, value]) => value));
    apply();
    history.replaceState(history.state, "", address);
  }

  form.addEventListener("input", ({ target }) => {
    forget(target);
    writeAddress();
    showFound();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  document.getElementById("clear").addEventListener("click", () => {
    const compact = form.elements.compact.checked;
    fields.forEach(forget);
    form.reset();
    form.elements.compact.checked = compact;
    writeAddress();
  });
  addEventListener("popstate", readAddress);
  readAddress();
  if (!history.state && !location.hash) showFound();
}

setUpFilters(document.getElementById("filters"));
