// What the tables show. Each figure is made from a subject's medians and the plan of its case.
import { CASES } from "../cases.mjs";

const turnsOf = ({ turns, lanes = 1 }) => turns * lanes;
export const cpuATurn = ({ cpuMs }, plan) => cpuMs / turnsOf(plan);
export const msATurn = ({ wallMs }, plan) => wallMs / turnsOf(plan);
export const turnsASecond = ({ wallMs }, plan) => (turnsOf(plan) * 1000) / wallMs;
export const kbATurn = ({ storedBytes }, plan) => storedBytes / 1000 / turnsOf(plan);
export const cpuADelta = ({ cpuMs }, plan) => (cpuMs * 1000) / plan.deltas;
export const mbWritten = ({ writtenBytes }) => writtenBytes / 1e6;
export const kbACall = ({ writtenBytes }, plan) => writtenBytes / 1000 / plan.width;
const messagesOf = ({ conversations, messages }) => conversations * messages;
export const messagesASecond = ({ wallMs }, plan) => (messagesOf(plan) * 1000) / wallMs;
export const aMessage = (figure) => (figures, plan) => figures[figure] / messagesOf(plan);
export const ms = ({ wallMs }) => wallMs;
export const rss = ({ peakRssBytes }) => peakRssBytes / 2 ** 20;
export const anAnswer = (figure) => (figures, plan) => figures[figure] / plan.answers;

/** That figure of a subject in a case, or NaN if it was not measured. */
export const figureOf = (results, name, subject, figure) =>
  results[name]?.[subject] ? figure(results[name][subject], CASES[name].plan) : Number.NaN;

/** The percentages of a paced turn's CPU time and wall time that go away if pi-ai is called bare. */
export function keelsonsShare(results) {
  const [keelson, bare] = CASES.paced.subjects.map((subject) => results.paced?.[subject]);
  if (!keelson || !bare) return undefined;
  return {
    cpu: (100 * (keelson.cpuMs - bare.cpuMs)) / keelson.cpuMs,
    wall: (100 * (keelson.edgesMs - bare.edgesMs)) / keelson.wallMs,
  };
}

export const number = (value) =>
  Number.isNaN(value)
    ? ""
    : value.toLocaleString(
        "en",
        value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
      );
export const table = (head, rows) =>
  [head, head.map((_, at) => (at ? "--:" : "---")), ...rows]
    .map((row) => `| ${row.join(" | ")} |`)
    .join("\n");
