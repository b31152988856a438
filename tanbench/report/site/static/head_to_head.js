// Shows two methods' tests, which tanbench.report.site.head_to_head computed. It only formats and draws them.
"use strict";

const DIFFERENCE_DIGITS = 4;
const pairSection = document.querySelector("#head-to-head");
const pairSelects = [...pairSection.querySelectorAll("select")];
const pairTable = pairSection.querySelector("table");
// By script URL: a promise of its data, which is null if the script did not load.
const pairDataCache = new Map();
let displayedPairKey;

function loadPairData(url) {
  if (!pairDataCache.has(url)) {
    const script = Object.assign(document.createElement("script"), { src: url });
    const { promise, resolve } = Promise.withResolvers();
    script.onload = script.onerror = () => resolve(script.pairData ?? null);
    document.head.append(script);
    pairDataCache.set(url, promise);
  }
  return pairDataCache.get(url);
}

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function formatDifference(value) {
  return (value < 0 ? "" : "+") + (value / 10 ** DIFFERENCE_DIGITS).toFixed(DIFFERENCE_DIGITS);
}

function formatInterval(low, high) {
  return low === null ? "n/a" : `${formatDifference(low)} to ${formatDifference(high)}`;
}

function createVerdict(text) {
  return createElement("span", `verdict ${["better", "worse"].includes(text) ? text : "neutral"}`, text);
}

// Draws a difference and its interval, on an axis from `-limit` to `limit`.
function createIntervalPlot([difference, low, high], limit) {
  const plot = createElement("div", "interval-plot", createElement("span", ""), createElement("i", ""));
  for (const [name, value] of Object.entries({ difference, low: low ?? difference, high: high ?? difference })) {
    plot.style.setProperty(`--${name}`, `${50 + (50 * value) / limit}%`);
  }
  return plot;
}

function createPairRow(taskName, test, means, verdicts, limit) {
  const [difference, low, high, p, verdictIndex, ...pairedMeans] = test;
  const contents = [
    taskName,
    ...(pairedMeans.length ? pairedMeans : means),
    formatDifference(difference),
    createIntervalPlot(test, limit),
    formatInterval(low, high),
    p,
    createVerdict(verdicts[verdictIndex]),
  ];
  return createElement("tr", "", ...contents.map((content) => createElement("td", "", content)));
}

// Returns the nodes of the sentence above the table.
function summarizePair(names, taskTests, meanTest, verdicts) {
  const subject = [createElement("b", "", names[0]), " against ", createElement("b", "", names[1]), ": "];
  const counts = ["better", "worse"].map((name) => taskTests.filter((test) => verdicts[test[4]] === name).length);
  let tasks = ` Better on ${counts[0]} and worse on ${counts[1]} of ${taskTests.length} tasks.`;
  if (!counts.some(Boolean)) tasks = " No single task is decided either way.";
  if (taskTests.length === 1) tasks = "";
  if (!meanTest) return [...subject, `cells are missing, so the mean is not tested.${tasks}`];
  const [difference, low, high, , verdictIndex] = meanTest;
  const interval = low === null ? "" : ` (${formatInterval(low, high)})`;
  return [...subject, createVerdict(verdicts[verdictIndex]), ` ${formatDifference(difference)}${interval}.${tasks}`];
}

// Fills the table for the methods at `indices` of `data`, and returns its summary. Null if they share no task.
function fillPairTable(data, indices) {
  const tests = data.pairs[indices.join(",")];
  const taskTests = tests.slice(0, -1).filter(Boolean);
  if (!taskTests.length) return null;
  const limit = tests.filter(Boolean).reduce((max, test) => Math.max(max, ...test.slice(0, 3).map(Math.abs)), 1);
  const rows = tests.map((test, task) => {
    const means = indices.map((method) => data.means[method][task]);
    return test && createPairRow(data.tasks[task] ?? "Mean over tasks", test, means, data.verdicts, limit);
  });
  const meanRow = rows.pop();
  replaceRows(pairTable, rows.filter(Boolean));
  pairTable.tFoot.replaceChildren(...(meanRow && taskTests.length > 1 ? [meanRow] : []));
  const names = indices.map((method) => data.methods[method]);
  for (const label of pairTable.querySelectorAll("[data-method]")) label.textContent = names[label.dataset.method];
  const [lowLabel, , highLabel] = pairTable.querySelector(".scale").children;
  [lowLabel.textContent, highLabel.textContent] = [-limit, limit].map(formatDifference);
  const summary = summarizePair(names, taskTests, tests.at(-1), data.verdicts);
  if (data.tiedInRanking.includes(indices.join(","))) {
    summary.push(" The ranking has them tied, because it adjusts for testing every pair.");
  }
  return summary;
}

async function showPair() {
  pairSelects.forEach((select, index) => restoreSelection(select, select.name, index));
  const metric = metricSelect.selectedOptions[0];
  const key = JSON.stringify([metric.value, ...pairSelects.map((select) => select.value)]);
  if (key === displayedPairKey) return;
  displayedPairKey = key;
  pairSection.ariaBusy = "true";
  const data = metric.dataset.pairs ? await loadPairData(metric.dataset.pairs) : null;
  if (key !== displayedPairKey) return;

  const getIndex = (option) => data?.methods.indexOf(option.value) ?? -1;
  const options = pairSelects.map((select) => select.selectedOptions[0]).sort((a, b) => getIndex(a) - getIndex(b));
  const indices = options.map(getIndex);
  const isSameMethod = options[0].value === options[1].value;
  const summary = isSameMethod || indices.includes(-1) ? null : fillPairTable(data, indices);
  let message = "These methods have no task in common with this metric defined.";
  if (isSameMethod) message = "Choose two different methods.";
  else if (indices.includes(-1)) message = "The site does not hold this pair for this metric. The command below tests it.";
  pairSection.querySelector(".lead").replaceChildren(...(summary ?? [message]));
  pairSection.querySelector(".result").hidden = !summary;
  const command = pairSection.querySelector("pre");
  const methods = options.map((option) => option.dataset.argument).join(" ");
  command.textContent = `tanbench compare ${methods} --study ${command.dataset.study} --metric ${metric.dataset.argument}`;
  command.hidden = isSameMethod;
  pairTable.dataset.name = `${metric.value} head to head`;
  pairSection.querySelector("h2 span").textContent = metric.textContent.trim();
  pairSection.ariaBusy = "false";
}

for (const select of pairSelects) {
  select.addEventListener("change", () => {
    updateParameters(Object.fromEntries(pairSelects.map(({ name, value }) => [name, value])));
  });
}
// A row's link to its control keeps the page's other parameters.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a.pair-link");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    updateParameters(Object.fromEntries(new URLSearchParams(link.search)), { hash: link.hash });
    pairSection.scrollIntoView();
  }
});
addStateListener(showPair);
