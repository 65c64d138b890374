// The reports, in Markdown.
import { relative } from "node:path";
import { PACKAGES } from "./mutants.mjs";

const MAX_CODE_CHARS = 200;

export const shortPath = (file) => relative(PACKAGES, file).replace("/test/", "/");
export const idsIn = (report) => report.match(/[\w/.-]+\.ts#[0-9a-f]{8}/g) ?? [];

const place = ({ name, file, location: { start } }) =>
  `packages/${name}/src/${file}:${start.line + 1}:${start.column + 1}`;

function oneLine(code) {
  const text = code.replace(/[\s\p{Cc}]+/gu, " ").trim();
  return text.length > MAX_CODE_CHARS ? `${text.slice(0, MAX_CODE_CHARS)}…` : text;
}

export function score(mutants) {
  const count = (matches) => mutants.filter(matches).length;
  const [dead, timedOut] = [count((m) => m.death), count((m) => m.death?.timedOut)];
  const unreached = count((mutant) => mutant.reachedBy.size === 0);
  return (
    `${dead} of ${mutants.length} killed (${((100 * dead) / mutants.length).toFixed(1)}%), ` +
    `${timedOut} of them by a timeout. ${mutants.length - dead} survived, ${unreached} of them reached by no test.`
  );
}

export const survivorsReport = (mutants) =>
  [`${score(mutants)}\n`, ...mutants.filter(({ death }) => !death).map(describeSurvivor)].join("\n");

export const deathsReport = (mutants) =>
  mutants
    .filter(({ death }) => death)
    .map(describeDeath)
    .join("\n");

export const notesOn = (what, file, failures) =>
  failures.map(
    ({ name = "the file", message }) => `- ${what}: ${shortPath(file)}, "${name}". ${oneLine(`${message}`)}`,
  );

function describeSurvivor(mutant) {
  const files = [...mutant.reachedBy].map(shortPath);
  const more = files.length > 3 ? ` and ${files.length - 3} more` : "";
  return [
    `### ${place(mutant)}`,
    `\`${mutant.id}\`, ${mutant.mutatorName}, reached by ${files.slice(0, 3).join(", ") || "no test"}${more}`,
    "```diff",
    `  ${oneLine(mutant.line)}`,
    `- ${oneLine(mutant.original)}`,
    `+ ${oneLine(mutant.replacement)}`,
    "```\n",
  ].join("\n");
}

function describeDeath(mutant) {
  const { file, test, message } = mutant.death;
  return `- Killed: ${place(mutant)} \`${mutant.id}\`: ${shortPath(file)}, "${test}". ${oneLine(`${message}`)}`;
}

/** The code that no test reaches: each unreached mutant that lies in no other, with the number of those in it. */
export function unreachedReport(mutants) {
  const order = (a, b) => a.line - b.line || a.column - b.column;
  const unreached = mutants
    .filter((mutant) => mutant.reachedBy.size === 0)
    .sort(
      (a, b) =>
        a.file.localeCompare(b.file) ||
        order(a.location.start, b.location.start) ||
        order(b.location.end, a.location.end),
    );
  const places = [];
  for (const mutant of unreached) {
    const last = places.at(-1);
    const outer = last?.mutant;
    const goesOn = outer?.file === mutant.file && mutant.location.start.line <= outer.location.end.line;
    if (goesOn) last.count++;
    else places.push({ mutant, count: 1 });
  }
  const rows = places.map(
    ({ mutant, count }) =>
      `- ${place(mutant)} to line ${mutant.location.end.line + 1} (${count}): \`\` ${oneLine(mutant.line)} \`\``,
  );
  return [`No test reaches ${unreached.length} of ${mutants.length} mutants.\n`, ...rows].join("\n");
}
