// Adds a button below each sortable table that downloads its visible rows, and its hidden columns too, as CSV.
"use strict";

// `FORMULA_PATTERN` of tanbench.report.tables.
const FORMULA = /^(\s*[=+\-@]|[\t\r])/;
const NUMBER = String.raw`[+-]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e[+-]?\d+)?%?`;
const WHOLE_NUMBER = new RegExp(`^${NUMBER}$`);
// A column whose cells hold two numbers becomes two columns, with these suffixes to its heading.
const COMPOUND_FORMATS = [
  [new RegExp(`^(${NUMBER}) to (${NUMBER})$`), [" (low)", " (high)"]],
  [new RegExp(`^(${NUMBER}) ± (${NUMBER})$`), ["", " (SD)"]],
];

function formatTextField(text) {
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function formatField(text) {
  return WHOLE_NUMBER.test(text) ? text.replaceAll(",", "") : formatTextField(text);
}

// Returns one or two columns of CSV fields. Each starts with its heading.
function exportColumn(heading, rows) {
  const title = getCellText(heading);
  const cells = rows.map((row) => row.cells[heading.cellIndex]);
  const texts = cells.map((cell) => (cell ? getCellText(cell) : ""));
  // A name stays text, even if it looks like a number.
  if (cells.some((cell) => cell?.querySelector(".name"))) return [[title, ...texts].map(formatTextField)];
  for (const [pattern, suffixes] of COMPOUND_FORMATS) {
    const matches = texts.map((text) => text.match(pattern));
    if (matches.some(Boolean)) {
      const parts = matches.map((match, row) => match?.slice(1) ?? [texts[row], ""]);
      return suffixes.map((suffix, index) => [
        formatTextField(title + suffix),
        ...parts.map((pair) => formatField(pair[index])),
      ]);
    }
  }
  return [[formatTextField(title), ...texts.map(formatField)]];
}

function serializeTable(table) {
  const [headingRow, ...rows] = [...table.rows].filter((row) => !row.hidden);
  const columns = [...headingRow.cells]
    .filter((heading) => !heading.matches(".plain"))
    .flatMap((heading) => exportColumn(heading, rows));
  return columns[0].map((_, index) => columns.map((column) => column[index]).join(",") + "\r\n").join("");
}

function downloadTable(table, index) {
  const name = `${document.title.replace(/ · tanbench$/, "").slice(0, 80)} ${table.dataset.name ?? `table ${index + 1}`}`;
  const link = document.createElement("a");
  link.download = `${name.toLowerCase().match(/[\p{L}\p{N}]+/gu).join("-")}.csv`;
  // Excel reads a file as UTF-8 only if it starts with a byte order mark.
  link.href = URL.createObjectURL(new Blob(["\uFEFF", serializeTable(table)], { type: "text/csv" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

sortableTables.forEach((table, index) => {
  const button = Object.assign(document.createElement("button"), { className: "download", textContent: "Download CSV" });
  button.addEventListener("click", () => downloadTable(table, index));
  (table.closest(".scroll") ?? table).after(button);
});
