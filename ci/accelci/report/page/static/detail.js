// One test, in full.

import { fill, h, icon } from "./dom.js";
import { output, plainText } from "./output.js";
import { chip, copyButton, evidence, labelChip, mark, section, state } from "./parts.js";
import { run } from "./run.js";
import { duration, preferences, t } from "./words.js";

const STACK = /^(?=(?:node \d+ \(.*?\), )?(?:rank \d+, )?pid \d+: )/m;

function logLink(link, words = "whole_log") {
  return link && h("a.log", { href: `./${link}`, target: "_blank", rel: "noopener", onclick: showLog }, t(words));
}

/** A web server would offer a `.log` file as a download. */
async function showLog(event) {
  if (!location.protocol.startsWith("http") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const link = event.currentTarget;
  const answer = await fetch(link.href).catch(() => null);
  if (!answer?.ok) return location.assign(link.href);
  const pane = output(await answer.text());
  const tail = link.closest("h4")?.nextElementSibling;
  if (tail) fill(tail, pane);
  link.replaceWith(...(tail ? [] : [pane]));
  pane.focus();
}

function fold(open, heading, ...body) {
  return h("details.fold", { open }, h("summary", heading), h("div.fold-body", body));
}

/** The stacks of a hang come a process at a time, the odd rank first. */
function traceback(text) {
  const [before, ...stacks] = `\n${text}`.split(STACK);
  const folds = stacks.map((stack, at) => {
    const [heading, ...lines] = stack.trimEnd().split("\n");
    return fold(at === 0, h("span.name", plainText(heading)), output(lines.join("\n")));
  });
  return [
    before.trim() && [h("h4", t("traceback")), output(before.replace(/^\n+/, ""))],
    folds.length > 0 && [h("h4", t("stacks")), folds],
  ];
}

function texts(part, known) {
  const message = (preferences.language === "zh" && run.chinese[part.message]) || run.messages[part.message];
  const [details, tail] = [run.excerpts[part.details], run.excerpts[part.tail]];
  return [
    message !== known && message && h("p.said", message),
    traceback(details),
    tail ? [h("h4", t("log_end"), logLink(part.link)), h("div.tail", output(tail))] : logLink(part.link),
  ];
}

function caseFold(part, at) {
  const heading = [mark(part.outcome), h("span.name", part.name)];
  const empty = !(run.messages[part.message] || part.details || part.link);
  return empty ? h("div.fold.bare", heading) : fold(at === 0, heading, texts(part, ""));
}

function attemptFold(test, attempt, open) {
  const heading = [
    h("b", t("attempt", attempt.number)),
    attempt.outcome === "not_run" ? chip("not_run", t("cut_short")) : state(attempt.outcome),
    h("span.where", [attempt.place, attempt.ms > 0 && duration(attempt.ms)].filter(Boolean).join(" · ")),
  ];
  return fold(
    open,
    heading,
    attempt.file && h("p.name.faint", attempt.file),
    attempt.fault && h("p.faint", t("fault_hint", attempt.fault)),
    texts(attempt, test.message),
    attempt.deviceLog && h("p", logLink(attempt.deviceLog, "device_log")),
    attempt.cases.length > 0 && [h("h4", t("cases")), attempt.cases.map(caseFold)],
    attempt.moreCases > 0 && h("p.faint", t("more_in_results", attempt.moreCases)),
  );
}

function attempts(test) {
  const { attempts: all, tries } = test.detail;
  const telling = all.findLast((attempt) => ["failed", "error"].includes(attempt.outcome)) ?? all.at(-1);
  return section(
    t("attempts"),
    all.map((attempt) => attemptFold(test, attempt, attempt === telling)),
    tries > all.length && h("p.faint", t("more_in_results", tries - all.length)),
  );
}

function record(test) {
  const base = run.baseline?.branch ?? t("the_baseline");
  const marks = test.label.record.map(mark);
  return h(
    "p.record",
    h("span.faint", t("record", base)),
    h("span", marks),
    h("span.faint", t("now")),
    mark(test.kind),
  );
}

function propertyList({ properties }) {
  if (!Array.isArray(properties)) return h("p.faint", t("more_in_results", properties));
  return output(properties.map(([name, value]) => `${name} = ${value}`).join("\n"));
}

function warningLine(group, test) {
  const kind = group.newIn.includes(test.cell.name) ? "new_warning" : "warning";
  return h("p.said", chip(kind), ` ${group.category}: ${group.message}`);
}

function body(test) {
  const { label, detail } = test;
  const whole = !test.inChinese && run.excerpts[detail?.message];
  const message = whole || test.message || (test.kind === "not_run" && t(`why_${test.reason}`));
  return [
    label && h("div.verdict", h("p", labelChip(label), evidence(label)), label.record.length > 0 && record(test)),
    test.change && h("p", chip(test.change)),
    message && h("pre.message", plainText(message)),
    test.carriedFrom && h("p.faint", t("carried_from", test.carriedFrom)),
    detail?.command &&
      h(
        "div.command",
        h("code", detail.command),
        copyButton(t("copy_command"), () => detail.command),
      ),
    detail?.leaks.length > 0 && section(t("leaks"), output(detail.leaks.join("\n"))),
    test.properties && section(t("properties"), propertyList(test)),
    test.warnings &&
      section(
        t("view_warnings"),
        test.warnings.map((group) => warningLine(group, test)),
      ),
    detail?.attempts.length > 0 ? attempts(test) : logLink(test.link),
  ];
}

/** Draws the test into the dialog, or says that the link names none. */
export function drawDetail(dialog, test, asked) {
  const close = h(
    "button.quiet",
    { type: "button", "aria-label": t("close"), onclick: () => dialog.close() },
    icon("close"),
  );
  const where = test && [test.cell.name, test.place, test.ms > 0 && duration(test.ms)].filter(Boolean).join(" · ");
  fill(
    dialog,
    h(
      "div.sheet",
      { tabindex: -1 },
      h(
        "header",
        test && state(test.kind),
        h("span.where", where),
        copyButton(t("copy_link"), () => location.href),
        close,
      ),
      h("h2.name", { id: "detail-name" }, asked),
      test ? body(test) : h("p", t("no_such_test")),
    ),
  );
}
