"use strict";

// Scrolls a table to a column, and lets the arrow keys move through its cells.

// A cell may span several columns, so its index in the row does not tell its column.
function columnOf(cell) {
  let column = 0;
  for (let before = cell.previousElementSibling; before; before = before.previousElementSibling) {
    column += Number(before.getAttribute("colspan") ?? 1);
  }
  return column;
}

class Columns {
  constructor(grid) {
    this.grid = grid;
    this.headings = [...grid.querySelector("thead tr").cells];
    this.newestRelease = this.headings.findLastIndex((heading) => heading.matches(".latest, :not(.aside)"));
    grid.addEventListener("keydown", (event) => this.move(event));
    // The browser takes a cell that lies beneath the rows' headers for one that is in view.
    grid.addEventListener("focusin", ({ target }) => {
      if (target.matches("td a:focus-visible")) this.reveal(columnOf(target.parentElement));
    });
  }

  reveal(index) {
    const widthOf = (column) => this.headings[column].getBoundingClientRect().width;
    const [right, room] = [index * widthOf(1), this.grid.clientWidth - widthOf(0)];
    if (right > this.grid.scrollLeft + room + 1 || right - widthOf(1) < this.grid.scrollLeft - 1) {
      this.grid.scrollLeft = right - room;
    }
  }

  move(event) {
    const row = event.target.closest("tbody tr");
    if (!row || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const links = [...row.querySelectorAll("a")];
    const place = links.indexOf(event.target);
    const across = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: links.length - 1 }[event.key];
    const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (across === undefined && !down) return;
    event.preventDefault();
    if (!down) return links[across]?.focus();
    const rows = [...this.grid.querySelectorAll("tbody tr:not(.filtered)")];
    const column = columnOf(event.target.closest("th, td"));
    const gap = (link) => Math.abs(columnOf(link.closest("th, td")) - column);
    const choices = [...(rows[rows.indexOf(row) + down]?.querySelectorAll(column ? "td a" : "th a") ?? [])];
    choices.sort((one, other) => gap(one) - gap(other))[0]?.focus();
  }
}

const tables = [...document.querySelectorAll(".grid")].map((grid) => new Columns(grid));
for (const table of tables) table.reveal(table.newestRelease);
