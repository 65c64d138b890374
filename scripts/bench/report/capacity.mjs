// The figures of docs/deployment.md: what workers carry, and what that leaves for one primary.
import { CLUSTER } from "../cases.mjs";
import { aMessage, figureOf, messagesASecond, number, table } from "./figures.mjs";

const WORKERS = [1, 2, 3];
/** A streaming answer is stored every 40 ms. */
const COMMITS_A_SECOND = 25;

const COLUMNS = {
  "Messages a second": messagesASecond,
  "CPU ms a message": aMessage("cpuMs"),
  "PostgreSQL's part": aMessage("postgresCpuMs"),
  "Statements a message": aMessage("statements"),
  "KB of log a message": (figures, plan) => aMessage("logBytes")(figures, plan) / 1000,
};

/** The rate for each number of workers, as Markdown. It is empty if none was measured. */
export function workersTable(results) {
  const rows = WORKERS.filter((count) => results[`workers${count}`]).map((count) => [
    count,
    ...Object.values(COLUMNS).map((figure) => number(figureOf(results, `workers${count}`, CLUSTER, figure))),
  ]);
  return rows.length > 0 ? table(["Workers", ...Object.keys(COLUMNS)], rows) : "";
}

/** What one core of the primary carries, from the statements that were counted and the CPU time that they took. */
export function primaryTable(results) {
  const cost = (name) =>
    ["statements", "postgresCpuMs"].map((figure) => figureOf(results, name, CLUSTER, aMessage(figure)));
  const row = (what, [statements, cpuMs]) => [
    what,
    number(statements),
    number(cpuMs),
    number(Number((1000 / cpuMs).toPrecision(2))),
  ];
  const [alone, aloneMs] = cost("statements");
  return table(
    ["Work", "Statements", "PostgreSQL's CPU ms", "What a core carries each second"],
    [
      row("A message with a tool call, on one of three busy workers", cost("workers3")),
      row("A message alone, to a session that a worker holds", [alone, aloneMs]),
      row("A message alone, to a session that has to be opened", cost("statementsCold")),
      row("A second of streaming alone, at the mean cost of such a statement", [
        COMMITS_A_SECOND,
        (COMMITS_A_SECOND * aloneMs) / alone,
      ]),
    ],
  );
}
