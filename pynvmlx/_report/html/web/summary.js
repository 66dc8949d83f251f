// The first view: where the time went, and what to try.

import { button, card, make, meter, named, prose, titled } from "./dom.js";
import { counted, duration, isKnown, number, percent, reading } from "./formatting.js";
import { headline, MAX_GPUS, shares, tiles } from "./overview.js";
import { kernelName } from "./shapes.js";
import { State } from "./state.js";
import { sum } from "./totals.js";

const MAX_ROWS = 5;

/** @param {string[]} sentences */
const list = (sentences) =>
  make("ul", "", ...sentences.map((text) => make("li", "", ...prose(text))));

/** @param {string} title @param {Row[]} rows @param {string} key @param {(row: Row) => Node} label */
function leaders(title, rows, key, label, classes = "") {
  const timed = rows.filter((row) => row[key] > 0).sort((a, b) => b[key] - a[key]);
  const whole = sum(timed, key);
  const lines = timed.slice(0, MAX_ROWS).map((row) => {
    const figures = [
      make("b", "", percent((100 * row[key]) / whole)),
      make("span", "time", duration(row[key])),
    ];
    return make(
      "li",
      "",
      ...figures,
      make("div", "", label(row), meter(row[key] / whole, classes)),
    );
  });
  const rest = timed.length - lines.length;
  const more = rest > 0 && make("p", "remark", `And ${number(rest)} more.`);
  return timed.length > 0 && card(title, make("ol", "leaders", ...lines), more);
}

/** @param {State} state @param {Finding} finding */
function findingCard(state, finding) {
  const { title, evidence, advice, at_stake_ns: stake, source, example } = finding;
  const place = state.job.place(finding);
  const show = () =>
    state.go(
      "timeline",
      { span: state.seconds(example), search: "", among: [], event: "" },
      finding,
    );
  const isOfMemory = state.job.data.findings.of_memory.includes(finding.kind);
  const showMemory = () =>
    state.go("memory", {
      gpu: `${finding.process},${finding.device}`,
      at: state.seconds(example?.slice(1) ?? null),
      memory: "",
      holder: [],
    });
  return make(
    "article",
    "finding",
    make(
      "div",
      "lead",
      make("h3", "", title),
      isKnown(stake) && make("span", "stake", `${duration(stake)} at stake`),
    ),
    make("p", "", ...prose(evidence)),
    place &&
      make(
        "p",
        "where",
        titled(make("span", "", place), finding.file ?? ""),
        source && make("code", "", source),
      ),
    make("p", "", make("b", "", "Try: "), ...prose(advice)),
    isOfMemory
      ? button("", "Show who held the memory", showMemory)
      : example && button("", "Show in the timeline", show),
  );
}

/** @param {State} state */
function findings(state) {
  const { raised, unchecked, caveat, labels, of_memory: ofMemory } = state.job.data.findings;
  const open = Object.entries(unchecked);
  const clear = Object.keys(labels).filter(
    (kind) => !(kind in unchecked) && !raised.some((f) => f.kind === kind),
  );
  const why = [...new Set(Object.values(unchecked))].map((text) => {
    const kinds = open.filter(([, own]) => own === text).map(([kind]) => `${labels[kind]}. `);
    return make("li", "", make("b", "", ...kinds), ...prose(text));
  });
  const summary = make(
    "summary",
    "",
    `${counted(open.length, "check")} could not be made with what was recorded`,
  );
  /** @param {string} text @param {boolean} isOfMemory */
  const checked = (text, isOfMemory) => {
    const kinds = clear.filter((kind) => ofMemory.includes(kind) === isOfMemory);
    const tags = kinds.map((kind) => make("span", "tag", labels[kind]));
    return tags.length > 0 && make("p", "clear", text, ...tags);
  };
  return card(
    "Findings",
    ...raised.map((finding) => findingCard(state, finding)),
    !raised.length &&
      make("p", "", clear.length ? "Nothing stands out." : "Nothing could be checked."),
    caveat && make("p", "", caveat),
    checked("Checked, with little or no time at stake: ", false),
    checked("Checked, and not found: ", true),
    open.length > 0 && make("details", "", summary, make("ul", "", ...why)),
  );
}

/** @param {State} state */
function sampled({ job, whole }) {
  const lines = job.samples.slice(0, MAX_GPUS).flatMap(({ device, curves }) =>
    curves
      .filter((curve) => !curve.is_implied)
      .map(({ metric, unit }) => {
        const row =
          whole.tables.samples.find((r) => r.device === device && r.metric === metric) ?? {};
        const cells = [row.mean, row.min, row.max].map((value) =>
          make("td", "", reading(value ?? null, unit)),
        );
        return make(
          "tr",
          "",
          ...cells,
          make("td", "name", job.metricName(metric), make("span", "minor", job.gpuName(device))),
        );
      }),
  );
  const head = ["Mean", "Min", "Max", "Metric"].map((text, i) =>
    make("th", i === 3 ? "name" : "", text),
  );
  return card(
    "Samples",
    make("table", "", make("thead", "", make("tr", "", ...head)), make("tbody", "", ...lines)),
  );
}

/** @param {State} state @returns {View} */
export function summaryView(state) {
  const { job, whole } = state;
  const { command, head, losses, notes, no_work: noWork, has_failed: hasFailed } = job.data;
  const { devices, kernels, lines, ranges } = whole.tables;
  const gpus = devices.filter((row) => row.count > 0 && row.covered_ns > 0);
  const isOnlySampled = !job.processes.length && job.samples.length > 0;
  const sentences = head.filter((text) => !text.startsWith("Command: "));
  /** @param {Row} row */
  const line = (row) =>
    named(
      row.kind === "inside"
        ? state.shapes.lines.name(row)
        : [
            row.file ? make("span", "minor", job.place(row)) : row.name,
            row.file && make("code", "", row.source ?? row.function),
          ],
    );
  const own = lines.filter((row) => job.data.has_stacks && !row.is_aside);
  const outside = make(
    "p",
    "remark",
    "The summary is of the whole recording, whatever is selected.",
  );
  const element = make(
    "div",
    "summary",
    make(
      "section",
      "top",
      make(
        "div",
        "about",
        command && titled(make("code", "", command), command),
        make("p", hasFailed ? "failed" : "", sentences.join(" ")),
        outside,
      ),
      tiles(job, gpus, devices),
    ),
    losses.length > 0 &&
      make("section", "card warning", make("h2", "", "The recording is incomplete"), list(losses)),
    make(
      "div",
      "columns",
      make(
        "div",
        "",
        noWork &&
          !isOnlySampled &&
          card(
            "No work on a GPU",
            make("p", "", noWork[0]),
            noWork[1].length > 0 && list(noWork[1]),
          ),
        isOnlySampled &&
          card(
            "Only samples",
            make(
              "p",
              "",
              ...prose(
                "This recording has no kernels. `pynvmlx record` records them beside the samples.",
              ),
            ),
          ),
        noWork && job.samples.length > 0 && sampled(state),
        headline(job),
        gpus.length > 0 && shares(job, gpus),
        leaders("Kernels, by GPU time", kernels, "total_ns", (row) => kernelName(job, row.name)),
        leaders("Your lines, by the GPU time that they launched", own, "self_ns", line),
        leaders("Your lines, by time on the host", own, "self_wall_ns", line, "wall"),
        !own.length &&
          leaders("Ranges, by the GPU time that they launched", ranges, "self_ns", (row) =>
            named([row.name]),
          ),
      ),
      make("div", "", findings(state), notes.length > 0 && card("Notes", list(notes))),
    ),
  );
  const refresh = () => {
    outside.hidden = !state.span;
  };
  return { element, refresh };
}
