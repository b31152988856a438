// Metric selection, row filtering and a board's reproduce command. Every table is already on the page.
"use strict";

const metricSelect = document.querySelector("#metric");
const filterInput = document.querySelector("#filter");

function showMetric() {
  restoreSelection(metricSelect, "metric", 0);
  for (const section of document.querySelectorAll("[data-metric]")) {
    section.hidden = section.dataset.metric !== metricSelect.value;
  }
}

// A link may also name the metric in its fragment, as in `#mcc`.
function readMetricFragment() {
  const metric = location.hash.slice(1);
  if ([...metricSelect.options].some((option) => option.value === metric)) updateParameters({ metric }, { replace: true });
}

// The control's name in a verdict is left out, so that a name matches only its own rows.
function getFilterText(cell) {
  return cell.querySelector(".verdict")?.textContent ?? getCellText(cell);
}

function getRowName(row) {
  return (row.querySelector(".name") ?? row.cells[0]).textContent;
}

// The first table is filtered by its text. The others show the rows that have the same names.
function applyFilter() {
  filterInput.value = parameters.get("filter") ?? "";
  const words = filterInput.value.toLowerCase().split(/\s+/).filter(Boolean);
  const [firstBody, ...otherBodies] = document.querySelectorAll("section:not([hidden], #head-to-head) tbody");
  const rows = [...(firstBody?.rows ?? [])];
  for (const row of rows) {
    const text = words.length ? [...row.cells].map(getFilterText).join(" ").toLowerCase() : "";
    row.hidden = !words.every((word) => text.includes(word));
  }
  const visibleRows = rows.filter((row) => !row.hidden);
  const visibleNames = new Set(visibleRows.map(getRowName));
  for (const body of otherBodies) {
    for (const row of body.rows) row.hidden = words.length > 0 && !visibleNames.has(getRowName(row));
  }
  document.querySelector("#matches").value = words.length ? `${visibleRows.length} of ${rows.length}` : "";
}

// Shows the query parameter `name` in `select`, or else the option at `defaultIndex`.
function restoreSelection(select, name, defaultIndex) {
  select.value = parameters.get(name) ?? "";
  if (select.selectedIndex < 0) select.selectedIndex = defaultIndex;
}

for (const controls of document.querySelectorAll(".controls, .needs-script")) controls.hidden = false;
if (metricSelect) {
  readMetricFragment();
  addEventListener("hashchange", readMetricFragment);
  metricSelect.addEventListener("change", () => updateParameters({ metric: metricSelect.value }));
  addStateListener(showMetric);
}
if (filterInput) {
  // The keystrokes of one edit share a history entry, which is marked in `history.state`.
  filterInput.addEventListener("input", () => {
    updateParameters({ filter: filterInput.value }, { replace: history.state === "filter", state: "filter" });
  });
  addStateListener(applyFilter);
}

const reproduceSelect = document.querySelector("#reproduce-method");
if (reproduceSelect) {
  reproduceSelect.addEventListener("change", () => updateParameters({ reproduce: reproduceSelect.value }));
  addStateListener(() => {
    restoreSelection(reproduceSelect, "reproduce", 0);
    document.querySelector("#reproduce pre").textContent = reproduceSelect.selectedOptions[0].dataset.commands;
  });
}
