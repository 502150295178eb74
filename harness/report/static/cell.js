"use strict";

// A run's page: its numbered logs, and the unpacking of a packed page. Needs page.js.

const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

// Lines are numbered when their log is opened. Each number links to its line, as #log-STEP-L153.

const anchorOf = (log, number) => `#log-${encodeURIComponent(log.dataset.step)}-L${number}`;

function numberLines(log) {
  const blocks = log.querySelectorAll("pre[data-first]:not(.numbered)");
  for (const block of blocks) {
    const lines = document.createDocumentFragment();
    for (const [index, text] of block.textContent.replace(/\n$/, "").split("\n").entries()) {
      const number = Number(block.dataset.first) + index;
      // Thousands of stops would trap the Tab key. The field above the log serves the keyboard.
      const link = make("a", { href: anchorOf(log, number), tabIndex: -1 }, number);
      const id = `log-${log.dataset.step}-L${number}`;
      lines.append(make("span", { id }, link, make("span", {}, `${text.replaceAll("␍", "\n")}\n`)));
    }
    block.replaceChildren(lines);
    block.classList.add("numbered");
  }
  if (!blocks.length) return;
  const field = make("input", { type: "number", min: 1, required: true });
  const form = make("form", { className: "go-to" }, make("label", {}, "Go to line ", field), " ", make("button", {}, "Go"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = anchorOf(log, field.valueAsNumber);
  });
  log.firstElementChild.after(form);
}

function showChosenLine() {
  const number = Number(/-L(\d+)$/.exec(location.hash)?.[1]);
  const log = [...document.querySelectorAll(".log")].find((one) => anchorOf(one, number) === location.hash);
  document.querySelector(".chosen")?.classList.remove("chosen");
  document.getElementById("no-line")?.remove();
  if (!log) return;
  log.open = true;
  numberLines(log);
  const line = document.getElementById(`log-${log.dataset.step}-L${number}`);
  if (line) {
    line.classList.add("chosen");
    const block = line.parentElement;
    block.scrollTop += line.getBoundingClientRect().top - block.getBoundingClientRect().top - 60;
    (log.matches(".whole") ? line : block).scrollIntoView({ block: "center" });
    block.focus({ preventScroll: true });
    return;
  }
  // The run's page knows which part of a long log has the line.
  const part = [...log.querySelectorAll("[data-last]")].find((link) => number <= Number(link.dataset.last));
  const page = (number > 0 && part?.href) || log.dataset.page;
  if (page) return location.replace(page + location.hash);
  log.firstElementChild.after(make("p", { id: "no-line", role: "alert" }, `This log has no line ${number}.`));
  log.scrollIntoView();
}

// A packed page has only its own result, compressed. A script for the whole cell calls showHistory.
// Both hold HTML that was escaped when the site was built.

const packed = document.getElementById("packed");

async function unpack() {
  const bytes = Uint8Array.from(atob(packed.textContent), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  packed.insertAdjacentHTML("beforebegin", await new Response(stream).text());
  setUpBlocks();
  if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

const unpacked = packed ? unpack() : Promise.resolve();

async function showHistory({ shown, flags, packages, runs }) {
  const { run, expected } = packed.dataset;
  const remarks = make("ul", { className: "remarks", innerHTML: run === shown ? flags : "" });
  if (run !== shown) {
    const other = make("a", { href: `${shown}.html` }, "another run of this cell");
    const scenario = make("a", { href: document.querySelector("nav a:last-of-type").href }, "See the scenario");
    remarks.append(make("li", {}, "The matrix shows ", other, ". ", scenario, "."));
    if (expected) remarks.append(make("li", { className: "surprise" }, `A surprise: the scenario expected ${expected}.`));
  }
  document.getElementById("reason").after(remarks);

  const table = make("table", { className: "list", innerHTML: runs });
  const rows = [...table.rows];
  const own = rows.findIndex((row) => row.querySelector("a").getAttribute("href") === `${run}.html`);
  rows.forEach((row, index) => index < own && row.cells[0].append(" (later)"));
  rows[own]?.remove();
  const headings = ["Started", "Verdict", "Lock", "Reason"].map((name) => make("th", { scope: "col" }, name));
  table.tBodies[0].prepend(make("tr", {}, ...headings));
  const list = rows.length > 1 ? table : make("p", {}, "This is the cell's only run.");
  packed.after(make("section", { id: "runs" }, make("h2", {}, "Other runs of this cell"), list));

  await unpacked;
  document.getElementById("packages")?.insertAdjacentHTML("beforeend", packages[run] ?? "");
  showChosenLine();
}

document.addEventListener("toggle", ({ target }) => {
  if (!target.matches(".log[open]")) return;
  numberLines(target);
  showEnds(target);
}, true);
// A link to the line that is chosen already does not change the address.
document.addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && setTimeout(showChosenLine));
addEventListener("hashchange", showChosenLine);
addEventListener("load", () => setTimeout(showChosenLine)); // After the browser has restored its own place.
document.querySelectorAll(".log.whole").forEach(numberLines);
unpacked.then(showChosenLine);
