// Sorts each `table.sortable` by the clicked column. It computes no values.
//
// table[data-sort-parameter]  The query parameter that stores the sort. Tables that share it sort together.
// th[data-key]                The column's name in that parameter, if not its heading.
// th[data-order]              "ascending" or "descending": the order that puts the best value first.
// th.plain                    A column that is neither sorted nor exported.
// td[data-sort]               The value to sort by, if not the cell's text. An empty value sorts last.
// td[data-value], [data-text] The cell's text, as an attribute or a descendant, if not all of its content.
"use strict";

// A leading number, which may be an upper bound ("<1e-300", "under 0.1%") or a lower bound ("over 99.9%").
const LEADING_NUMBER = /^(?:(<|under |at most )|(>|over ))?\s*([+-]?\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?)(?=$|[\s%×])/;
// The headings of numeric columns that sort in ascending order first, where `data-order` is absent.
const LOWER_IS_BETTER = /^#$|\b(p|rank|ECE)\b|^(micro-)?FPR\b|lower is better|false alarm/i;
const collator = new Intl.Collator("en", { numeric: true });
const sortableTables = [...document.querySelectorAll("table.sortable")];
// By table: its parameter's name, its unsorted rows, and the sort that is applied.
const tableStates = new Map();

function getCellText(cell) {
  return cell.dataset.value ?? (cell.querySelector("[data-text]") ?? cell).textContent.trim();
}

// Returns a number, a string, or null for a missing value.
function getSortKey(cell) {
  const text = cell?.dataset.sort ?? (cell ? getCellText(cell) : "");
  const [, upperBound, lowerBound, digits] = text.match(LEADING_NUMBER) ?? [];
  if (digits) {
    const value = parseFloat(digits.replaceAll(",", ""));
    // A bound sorts next to its number, on the side that it names.
    const offset = Math.abs(value) * 1e-12 || Number.MIN_VALUE;
    return upperBound ? value - offset : lowerBound ? value + offset : value;
  }
  return text === "" || text.startsWith("n/a") ? null : text;
}

function getSortableHeadings(table) {
  return [...table.tHead.querySelectorAll("th:not(.plain, [hidden])")];
}

function isAscendingFirst(heading, keys) {
  const order = heading.dataset.order ?? heading.closest("table").dataset.order;
  if (order) return order === "ascending";
  return !keys.some((key) => typeof key === "number") || LOWER_IS_BETTER.test(heading.textContent);
}

function sortRows(rows, heading, isReversed) {
  const keyedRows = rows.map((row) => [getSortKey(row.cells[heading.cellIndex]), row]);
  const sign = isAscendingFirst(heading, keyedRows.map(([key]) => key)) !== isReversed ? 1 : -1;
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  keyedRows.sort(([a], [b]) => {
    // Missing values sort last in both directions, and text after numbers.
    if (a === null || b === null) return (a === null) - (b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
  return keyedRows.map(([, row]) => row);
}

function applySort(table) {
  const state = tableStates.get(table);
  const key = parameters.get(state.parameter);
  const isReversed = parameters.has(`${state.parameter}-reverse`);
  if (key === state.key && isReversed === state.isReversed) return;
  Object.assign(state, { key, isReversed });
  const headings = getSortableHeadings(table);
  for (const heading of headings) heading.removeAttribute("aria-sort");
  const heading = headings.find((candidate) => candidate.dataset.key === key);
  table.tBodies[0].replaceChildren(...(heading ? sortRows(state.rows, heading, isReversed) : state.rows));
}

function replaceRows(table, rows) {
  Object.assign(tableStates.get(table), { rows, key: undefined });
  applySort(table);
}

function initializeTable(table, index) {
  const parameter = table.dataset.sortParameter ?? `sort-${index + 1}`;
  tableStates.set(table, { parameter, rows: [...table.tBodies[0].rows], key: null, isReversed: false });
  const keys = new Set([""]);
  for (const heading of getSortableHeadings(table)) {
    const name = heading.dataset.key ?? getCellText(heading);
    const key = keys.has(name) ? `${name} ${heading.cellIndex}` : name;
    keys.add((heading.dataset.key = key));
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const state = tableStates.get(table);
      updateParameters({ [parameter]: key, [`${parameter}-reverse`]: state.key === key && !state.isReversed && "1" });
    });
  }
}

sortableTables.forEach(initializeTable);
addStateListener(() => sortableTables.forEach(applySort));
