"use strict";

// Scrolls a table to a column. Of a very large table, only the columns near the view are laid out:
// drawing a hundred cells for each row that a filter brings into view would make it lag.

const MOST_CELLS = 2500;
const SPARE_COLUMNS = 3;

class Columns {
  constructor(grid, number) {
    this.grid = grid;
    this.headings = [...grid.querySelector("thead tr").cells];
    this.newestRelease = this.headings.findLastIndex((heading) => !heading.matches(".aside"));
    this.first = 1;
    if (grid.querySelectorAll("tr").length * this.headings.length > MOST_CELLS) {
      grid.id = `table-${number}`;
      // The browser restyles whatever a replaced sheet matched, so the rule for all cells has its own.
      const hiding = new CSSStyleSheet();
      hiding.replaceSync(`@media screen {
        #${grid.id} tr { width: calc(var(--lead) + ${this.headings.length - 1} * var(--cell)); }
        #${grid.id} tr > :not(.lead) { display: none; }
      }`);
      this.sheet = new CSSStyleSheet();
      document.adoptedStyleSheets = [...document.adoptedStyleSheets, hiding, this.sheet];
      this.layOut(1, 1);
      grid.addEventListener("scroll", () => this.follow(), { passive: true });
      new ResizeObserver(() => this.follow()).observe(grid);
    }
  }

  // A column's width, and the room for columns beside the rows' headers. Zero while the table is hidden.
  measure() {
    const widthOf = (index) => this.headings[index].getBoundingClientRect().width;
    return [widthOf(this.first), this.grid.clientWidth - widthOf(0)];
  }

  reveal(index) {
    const [width, room] = this.measure();
    const right = index * width;
    if (right > this.grid.scrollLeft + room || right - width < this.grid.scrollLeft) {
      this.grid.scrollLeft = right - room;
    }
    this.follow(1); // After a jump, spare columns can wait until the reader scrolls.
  }

  follow(spare = SPARE_COLUMNS) {
    const [width, room] = this.measure();
    if (!this.sheet || !width) return;
    const count = this.headings.length - 1;
    const first = Math.min(count, Math.floor(this.grid.scrollLeft / width) + 1);
    const last = Math.ceil((this.grid.scrollLeft + room) / width);
    const needed = [Math.max(1, first - 1), Math.min(count, last + 1)]; // One more, for the Tab key.
    const isTooMany = this.last - this.first > last - first + 4 * SPARE_COLUMNS;
    if (needed[0] < this.first || needed[1] > this.last || isTooMany) {
      this.layOut(Math.max(1, first - spare), Math.min(count, last + spare));
    }
  }

  layOut(first, last) {
    Object.assign(this, { first, last });
    const row = `#${this.grid.id} tr`;
    this.sheet.replaceSync(`@media screen {
      ${row} > :nth-child(n + ${first + 1}):nth-child(-n + ${last + 1}) { display: block; }
      ${row} > :nth-child(${first + 1}) { margin-left: calc(${first - 1} * var(--cell)); }
    }`);
  }
}

const tables = [...document.querySelectorAll(".grid")].map((grid, number) => new Columns(grid, number));
for (const table of tables) table.reveal(table.newestRelease);
