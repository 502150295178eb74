"use strict";

// Compares the packages of two cells. The choice lives in the address, as ?a=SCENARIO/CELL&b=SCENARIO/CELL.
// Data comes as scripts, which call `received`: a page that is opened from disk may load nothing else.

const form = document.getElementById("compare");
const sides = [form.elements.a, form.elements.b];
const outcome = document.getElementById("outcome");
const table = document.getElementById("differences");
const data = new Map();

function received(name, value) {
  data.set(name, value);
}

function load(name) {
  if (data.has(name)) return data.get(name);
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error(`The site lacks the file ${name}. Build it again.`));
    const onload = () => resolve(data.get(name));
    document.head.append(Object.assign(document.createElement("script"), { src: name, onload, onerror }));
  });
}

const choicesOf = (side) => load(`scenarios/${side.elements.scenario.value}.js`);

// Give whether the scenario has the wanted cell. If none is wanted, the one at `fallback` is chosen.
async function fill(side, wanted, fallback) {
  const [select, choices] = [side.elements.cell, await choicesOf(side)];
  select.replaceChildren();
  for (const { name, row, label } of choices) {
    if (select.lastChild?.label !== row) select.append(Object.assign(document.createElement("optgroup"), { label: row }));
    select.lastChild.append(new Option(label, name));
  }
  select.value = wanted || (choices.at(fallback) ?? choices[0])?.name;
  return !wanted || select.selectedIndex >= 0;
}

async function compare() {
  const address = () => sides.map(({ name, elements }) => `${name}=${elements.scenario.value}/${encodeURIComponent(elements.cell.value)}`).join("&");
  const asked = address();
  const chosen = await Promise.all(sides.map(async (side) => (await choicesOf(side))[side.elements.cell.selectedIndex]));
  if (chosen.includes(undefined)) throw new Error("Choose two cells. Only a cell that has a lock can be compared.");
  const locks = await Promise.all(chosen.map(({ lock }) => load(`locks/${lock}.js`)));
  if (asked !== address()) return; // The reader has chosen again meanwhile.
  const [first, second] = locks.map((lock) => new Map(Object.entries(lock)));
  const names = [...new Set([...first.keys(), ...second.keys()])].filter((name) => first.get(name) !== second.get(name));
  table.tBodies[0].replaceChildren();
  for (const name of names.sort()) {
    const row = table.tBodies[0].insertRow();
    for (const text of [name, first.get(name), second.get(name)]) row.insertCell().textContent = text ?? "absent";
  }
  table.querySelectorAll("thead a").forEach((link, index) => (link.href = chosen[index].page));
  table.hidden = !names.length;
  outcome.textContent = names.length === 1 ? "1 package differs." : `${names.length || "No"} packages differ.`;
  history.replaceState(null, "", `?${asked}`);
}

async function readAddress() {
  const query = new URLSearchParams(location.search);
  const wanted = (side) => (query.get(side.name) ?? "").split("/");
  let isKnown = true;
  for (const side of sides) {
    const [scenario, cell] = wanted(side);
    const select = side.elements.scenario;
    select.value = scenario || sides[0].elements.scenario.value;
    if (select.selectedIndex < 0) [select.selectedIndex, isKnown] = [0, false];
    // Left to itself, the second is the first one's neighbour.
    const first = sides[0].elements.cell.selectedIndex;
    isKnown = (await fill(side, cell, side === sides[0] ? -1 : first > 0 ? first - 1 : 1)) && isKnown;
  }
  if (!isKnown) throw new Error("The site no longer has a cell that this address names. Choose another.");
  await compare();
}

function tell(error) {
  table.hidden = true;
  outcome.textContent = error.message;
}

form.addEventListener("change", ({ target }) => {
  const filled = target.name === "scenario" ? fill(target.closest("fieldset"), "", -1) : Promise.resolve();
  filled.then(compare).catch(tell);
});
readAddress().catch(tell);
