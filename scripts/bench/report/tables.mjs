import { SUBJECTS } from "../cases.mjs";
import { MACHINE } from "../results.mjs";
import {
  aMessage,
  anAnswer,
  cpuADelta,
  cpuATurn,
  figureOf,
  kbACall,
  kbATurn,
  keelsonsShare,
  mbWritten,
  messagesASecond,
  ms,
  msATurn,
  number,
  rss,
  table,
  turnsASecond,
} from "./figures.mjs";
import { targets } from "./targets.mjs";

const rateAndCpu = (heading, name) => [
  [heading, name, messagesASecond],
  ["CPU ms each", name, aMessage("cpuMs")],
];
const statementsAndTrips = (heading, name) => [
  [heading, name, aMessage("statements")],
  ["Round trips", name, aMessage("roundTrips")],
];

/** Each table's columns, as `[heading, case, figure]`. */
const TABLES = {
  "Served chat": [
    ...rateAndCpu("Messages a second", "served"),
    ["Median wait, ms", "served", ({ medianMs }) => medianMs],
    ["95th percentile", "served", ({ slowMs }) => slowMs],
  ],
  "Messages a second, in other conversations": [
    ...rateAndCpu("With long histories", "servedLong"),
    ...rateAndCpu("Closed between messages", "servedClosed"),
  ],
  "Messages a second, over HTTP": [
    ...rateAndCpu("The API, with a watch", "servedApi"),
    ...rateAndCpu("The chat route", "servedChatRoute"),
  ],
  "Statements for a one-turn message from another node": [
    ...statementsAndTrips("A worker holds the session", "statements"),
    ...statementsAndTrips("None holds it", "statementsCold"),
    ...statementsAndTrips("60 conversations at once", "statementsBusy"),
  ],
  "A delta's way to a watcher on another node": [
    ["Median, ms", "relay", ({ medianMs }) => medianMs],
    ["95th percentile", "relay", ({ slowMs }) => slowMs],
    ["% that came as events", "relay", ({ eventsPercent }) => eventsPercent],
  ],
  "Paced stream": [
    ["CPU ms a turn", "paced", anAnswer("cpuMs")],
    ["ms a turn", "paced", anAnswer("wallMs")],
    ["ms before the first delta and after the last", "paced", anAnswer("edgesMs")],
  ],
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

export function shareSentence(results) {
  const { cpu, wall } = keelsonsShare(results);
  return `Of a turn that streams from a provider, Keelson's share is ${cpu.toFixed(0)}% of the CPU time and ${wall.toFixed(1)}% of the wall time.`;
}

const rawName = ({ store, durability }) =>
  `${store === "jsonl" ? "File append" : "SQLite"}${durability === "power" ? ", synced" : ""}`;

/** The results as Markdown, and how many targets they miss. */
export function report(results, runs) {
  const sections = [`Medians of up to ${runs} rounds on ${MACHINE}.`];
  for (const [title, columns] of Object.entries(TABLES)) {
    const rows = Object.keys(SUBJECTS).flatMap((subject) => {
      const cells = columns.map(([, name, figure]) => number(figureOf(results, name, subject, figure)));
      return cells.some(Boolean)
        ? [[columns[0][1] === "commit" ? rawName(SUBJECTS[subject]) : subject, ...cells]]
        : [];
    });
    if (rows.length > 0)
      sections.push(`### ${title}`, table(["", ...columns.map(([heading]) => heading)], rows));
    if (title === "Paced stream" && keelsonsShare(results)) sections.push(shareSentence(results));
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
