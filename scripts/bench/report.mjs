import { readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, totalmem } from "node:os";
import { CASES, SUBJECTS } from "./cases.mjs";
import { chart } from "./chart.mjs";
import { targets } from "./targets.mjs";

const turnsOf = ({ turns, lanes = 1 }) => turns * lanes;
const cpuATurn = ({ cpuMs }, plan) => cpuMs / turnsOf(plan);
const msATurn = ({ wallMs }, plan) => wallMs / turnsOf(plan);
const turnsASecond = ({ wallMs }, plan) => (turnsOf(plan) * 1000) / wallMs;
const kbATurn = ({ storedBytes }, plan) => storedBytes / 1000 / turnsOf(plan);
const cpuADelta = ({ cpuMs }, plan) => (cpuMs * 1000) / plan.deltas;
const mbWritten = ({ writtenBytes }) => writtenBytes / 1e6;
const kbACall = ({ writtenBytes }, plan) => writtenBytes / 1000 / plan.width;
const messagesOf = ({ conversations, messages }) => conversations * messages;
const messagesASecond = ({ wallMs }, plan) => (messagesOf(plan) * 1000) / wallMs;
const aMessage = (figure) => (figures, plan) => figures[figure] / messagesOf(plan);
const ms = ({ wallMs }) => wallMs;
const rss = ({ peakRssBytes }) => peakRssBytes / 2 ** 20;

/** Each table's columns, as `[heading, case, figure]`. */
const TABLES = {
  "Served chat": [
    ["Messages a second", "served", messagesASecond],
    ["CPU ms a message", "served", aMessage("cpuMs")],
    ["Closed between messages", "servedClosed", messagesASecond],
    ["CPU ms", "servedClosed", aMessage("cpuMs")],
    ["Opens a message", "servedClosed", aMessage("sessionsOpened")],
    ["Long histories", "servedLong", messagesASecond],
    ["CPU ms", "servedLong", aMessage("cpuMs")],
  ],
  Workers: [1, 2, 3].flatMap((count) => [
    [`Messages a second, ${count}`, `workers${count}`, messagesASecond],
    ["CPU ms", `workers${count}`, aMessage("cpuMs")],
  ]),
  Statements: ["statements", "statementsCold", "statementsBusy"].flatMap((name) => [
    [name, name, aMessage("statements")],
    ["Round trips", name, aMessage("roundTrips")],
  ]),
  Turns: [
    ["CPU ms a turn", "turns", cpuATurn],
    ["ms a turn", "turns", msATurn],
    ["KB stored a turn", "turns", kbATurn],
    ["CPU ms a turn, of 10,000", "turnsLong", cpuATurn],
  ],
  Stream: [
    ["CPU µs a delta", "stream", cpuADelta],
    ["Deltas delivered", "stream", ({ heard }) => heard],
    ["MB written", "stream", mbWritten],
    ["CPU µs a delta, of 200,000", "streamLong", cpuADelta],
  ],
  Reopen: [
    ["ms", "reopen", ms],
    ["Peak RSS, MiB", "reopen", rss],
    ["ms, of 480,000", "reopenHuge", ms],
    ["Peak RSS, of 480,000", "reopenHuge", rss],
  ],
  "Lanes, batches and import": [
    ["Turns a second, 100 lanes", "lanes", turnsASecond],
    ["1,000 lanes", "lanesMany", turnsASecond],
    ["KB written a call, of 50", "batch", kbACall],
    ["Of 500", "batchWide", kbACall],
    ["Import, ms", "import", ms],
  ],
  "Through pi-ai and a socket": [
    ["CPU ms a turn, of 200", "adapterTurns", cpuATurn],
    ["CPU µs a delta", "adapterStream", cpuADelta],
  ],
  "A host with sessions that wait": [
    ["ms to start on 100,000", "hostStart", ms],
    ["Sessions opened", "hostStart", ({ opens }) => opens],
    ["% of a core, idle", "hostStart", ({ idleCpuPercent }) => idleCpuPercent],
    ["Longest stall, ms", "hostStart", ({ stallMs }) => stallMs],
    ["MiB kept for 1,000 of 1 MiB", "hostPark", ({ liveGrowthBytes }) => liveGrowthBytes / 2 ** 20],
  ],
  "One raw commit, with no runtime": [["µs", "commit", ({ wallMs }, plan) => (wallMs * 1000) / plan.commits]],
};

const number = (value) =>
  value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const table = (head, rows) =>
  [head, head.map((_, at) => (at ? "--:" : "---")), ...rows]
    .map((row) => `| ${row.join(" | ")} |`)
    .join("\n");
const rawName = ({ store, durability }) =>
  `${store === "jsonl" ? "File append" : "SQLite"}${durability === "power" ? ", synced" : ""}`;

/** The results as Markdown, and how many targets they miss. */
export function report(results, runs) {
  const machine = `${availableParallelism()} cores of ${cpus()[0].model.trim()}, ${Math.round(totalmem() / 2 ** 30)} GiB, Linux`;
  const sections = [`Medians of ${runs} on Node ${process.versions.node}; ${machine}.`];
  for (const [title, columns] of Object.entries(TABLES)) {
    const rows = Object.keys(SUBJECTS).flatMap((subject) => {
      const cells = columns.map(([, name, figure]) =>
        results[name]?.[subject] ? number(figure(results[name][subject], CASES[name].plan)) : "",
      );
      return cells.some(Boolean)
        ? [[columns[0][1] === "commit" ? rawName(SUBJECTS[subject]) : subject, ...cells]]
        : [];
    });
    if (rows.length > 0)
      sections.push(`### ${title}`, table(["", ...columns.map(([heading]) => heading)], rows));
  }
  const checked = targets(results)
    .filter(([, value]) => !Number.isNaN(value))
    .map(([what, value, sign, bound]) => [
      what,
      number(value),
      `${sign} ${bound}`,
      (sign === "≥" ? value >= bound : value <= bound) ? "yes" : "**no**",
    ]);
  sections.push("### Targets", table(["", "Measured", "Target", "Met"], checked));
  return { text: sections.join("\n\n"), missed: checked.filter((row) => row[3] !== "yes").length };
}

/** Replaces the figures of the manual's page, and its chart. */
export function writeDocs(text, results) {
  const docs = new URL("../../docs/", import.meta.url);
  const page = new URL("performance.md", docs);
  writeFileSync(
    page,
    readFileSync(page, "utf8").replace(/(?<=<!-- figures -->\n)[\s\S]*(?=<!-- end -->)/, () => `${text}\n`),
  );
  const panel = (title, name, figure) => ({
    title,
    bars: Object.entries(results[name])
      .filter(([subject]) => subject !== "Floor")
      .map(([subject, figures]) => [subject, figure(figures, CASES[name].plan)])
      .map(([subject, value]) => [subject, value, number(value)]),
  });
  const panels = [
    panel("CPU ms a turn (less is better)", "turns", cpuATurn),
    panel("CPU µs a streamed delta (less is better)", "stream", cpuADelta),
    panel("Turns a second on 100 lanes (more is better)", "lanes", turnsASecond),
  ];
  writeFileSync(new URL("performance.svg", docs), chart(panels));
}
