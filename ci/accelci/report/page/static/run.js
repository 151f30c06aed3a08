// The run, unpacked from the columns that `page/data.py` wrote.

export const run = {};
export const LABELS = ["new", "unknown", "already_failing", "flaky", "machine"];
export const SKIPS = ["skipped", "xfailed", "too_wide", "disabled"];
export const KINDS = ["failed", "error", "not_run", "flaky", "muted", "xpassed", "passed", ...SKIPS];

function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function unpackTests(cell) {
  const columns = cell.tests;
  let name = 0;
  cell.counts = {};
  cell.tests = columns.name.map((step, row) => {
    name += step;
    const [kind, reason, isStep, blocks, carriedFrom] = run.states[columns.state[row]];
    const number = run.tests.length;
    cell.counts[kind] = (cell.counts[kind] ?? 0) + 1;
    run.tests.push({
      cell,
      name: run.names[name],
      kind,
      reason,
      isStep,
      blocks,
      carriedFrom,
      message: run.messages[columns.message[row]],
      label: run.labels[columns.label[row]],
      ms: columns.ms[row],
      place: run.places[columns.place[row]],
      detail: run.details[number],
      link: run.links[number],
      properties: run.properties[number],
      warnings: null,
      change: null,
      searched: "",
    });
    const chinese = run.chinese[columns.message[row]];
    if (chinese) run.translated.push([run.tests[number], { en: run.tests[number].message, zh: chinese }]);
    return run.tests[number];
  });
}

function standing(name, cause) {
  return { name, cause, isStep: false, label: null, searched: "" };
}

export async function load() {
  const [data, excerpts] = await Promise.all([unpack("data"), unpack("excerpts")]);
  Object.assign(run, data, { excerpts, tests: [], translated: [], counts: {} });
  for (const cell of run.cells) {
    unpackTests(cell);
    for (const [kind, count] of Object.entries(cell.counts)) run.counts[kind] = (run.counts[kind] ?? 0) + count;
  }
  run.cells.forEach((cell, at) => {
    // Such a test has no entry of its own, and takes the outcome and the message of the one that stands for it.
    const absent = ([name, row]) =>
      Object.assign(Object.create(cell.tests[row]), standing(run.names[name], cell.tests[row]));
    cell.absent = new Map(run.absences[at].map(absent).map((test) => [test.name, test]));
  });
  for (const group of run.testWarnings) {
    group.tests = group.tests.map((number) => run.tests[number]);
    for (const test of group.tests) test.warnings = [...(test.warnings ?? []), group];
  }
  run.failures = run.tests.filter((test) => test.label);
  run.skips = run.tests.filter((test) => SKIPS.includes(test.kind));
  run.changes = run.changes.map(([kind, number, name, before, now, excuse]) => {
    const cell = run.cells[number];
    const state = { removed: "removed", fixed: "passed" }[kind] ?? "skipped";
    const absent = { cell, name: run.names[name], kind: state, message: "" };
    const test = testIn(cell, absent.name) ?? cell.absent.get(absent.name) ?? { ...absent, absent: true };
    if (!test.change || kind === "now_skipped") test.change = kind;
    return { kind, test, before, now, excuse };
  });
}

/** Puts the messages that have a typed cause into that language. */
export function translate(language) {
  for (const [test, message] of run.translated) {
    Object.assign(test, { message: message[language], inChinese: language === "zh", searched: "" });
  }
}

export function testIn(cell, name) {
  cell.byName ??= new Map(cell.tests.map((test) => [test.name, test]));
  return cell.byName.get(name);
}

/** Whether it keeps the run from passing. */
export function counts(test) {
  return test.blocks || test.label?.kind === "machine";
}

/** A test passes the filter if its name, cell, message or any attempt's place has every word of the search. */
export function filterOf({ q = "", cell, outcome, label }) {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  return (test) => {
    if (cell && test.cell.name !== cell) return false;
    if ((outcome && test.kind !== outcome) || (label && test.label?.kind !== label)) return false;
    if (!words.length) return true;
    const places = test.detail?.attempts.map((attempt) => attempt.place) ?? [];
    test.searched ||= [test.name, test.cell.name, test.message, test.place, ...places].join(" ").toLowerCase();
    return words.every((word) => test.searched.includes(word));
  };
}
