import { readFileSync, writeFileSync } from "node:fs";
import { CLUSTER, KEELSON, PEERS, POSTGRES_PEERS } from "../cases.mjs";
import { primaryTable, workersTable } from "./capacity.mjs";
import { chart } from "./chart.mjs";
import { cpuATurn, figureOf, messagesASecond, ms, msATurn, number, table, turnsASecond } from "./figures.mjs";
import { shareSentence } from "./tables.mjs";

const inRepository = (path) => new URL(`../../../${path}`, import.meta.url);

const [SQLITE] = KEELSON;
const SQLITE_PEERS = PEERS.filter((name) => name.endsWith("SQLite"));

/** The README's rows, as `[what, case, figure, Keelson's subject, its peers]`. */
const HEADLINES = [
  ["Served chat on SQLite, messages a second", "served", messagesASecond, SQLITE, SQLITE_PEERS],
  ["Served chat on Postgres, messages a second", "served", messagesASecond, CLUSTER, POSTGRES_PEERS],
  ["A turn of a long run on SQLite, ms", "turns", msATurn, SQLITE, SQLITE_PEERS],
  ["Turns a second on 100 lanes, on SQLite", "lanes", turnsASecond, SQLITE, SQLITE_PEERS],
  ["Reopening 100,000 messages on SQLite, ms", "reopen", ms, SQLITE, SQLITE_PEERS],
];

/** The chart's panels, as `[title, case, figure]`. */
const PANELS = [
  ["Served chat, messages a second (more is better)", "served", messagesASecond],
  ["The same with long histories", "servedLong", messagesASecond],
  ["CPU ms a turn of a long run (less is better)", "turns", cpuATurn],
];

/** Replaces the figures of the manual's pages and of the README, and the chart. */
export function writeDocs(text, results) {
  replaceFigures("docs/performance.md", text);
  replaceFigures("docs/deployment.md", workersTable(results), primaryTable(results));
  replaceFigures("README.md", `${headlines(results)}\n\n${shareSentence(results)}`);
  const panels = PANELS.map(([title, name, figure]) => ({
    title,
    bars: Object.keys(results[name])
      .filter((subject) => subject !== "Floor")
      .map((subject) => [subject, figureOf(results, name, subject, figure)])
      .map(([subject, value]) => [subject, value, number(value)]),
  }));
  writeFileSync(inRepository("docs/performance.svg"), chart(panels));
}

function headlines(results) {
  const rows = HEADLINES.map(([what, name, figure, keelson, peers]) => {
    const [best] = peers
      .filter((peer) => results[name][peer])
      .sort((a, b) => results[name][a].wallMs - results[name][b].wallMs);
    const shown = (subject) => number(figureOf(results, name, subject, figure));
    return [what, shown(keelson), `${shown(best)} (${best.split(",")[0]})`];
  });
  return table(["With a scripted model", "Keelson", "Best peer"], rows);
}

/** Each text takes the place of one marked part of the page. */
function replaceFigures(path, ...texts) {
  const page = readFileSync(inRepository(path), "utf8");
  writeFileSync(
    inRepository(path),
    page.replace(/(?<=<!-- figures -->\n)[\s\S]*?(?=<!-- end -->)/g, () => `${texts.shift()}\n`),
  );
}
