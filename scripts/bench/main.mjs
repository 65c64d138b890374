// npm run bench [-- --runs N] [--only CASE,…] [--subjects TEXT] [--profile DIR] [--write]
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs, promisify } from "node:util";
import { startModelServer } from "../model-server.mjs";
import { CASES, SUBJECTS } from "./cases.mjs";
import { removeDatabases, withDatabase } from "./databases.mjs";
import { install } from "./install.mjs";
import { sizeOf } from "./measure.mjs";
import { report, writeDocs } from "./report.mjs";
import { DELTA, nextCalls } from "./script.mjs";

const { values } = parseArgs({
  options: {
    runs: { type: "string", default: "5" },
    only: { type: "string", default: Object.keys(CASES).join() },
    subjects: { type: "string", default: "" },
    profile: { type: "string" },
    write: { type: "boolean", default: false },
  },
});
const runs = Number(values.runs);
const only = values.only.split(",");
if (!only.every((name) => name in CASES)) stop(`--only takes some of ${Object.keys(CASES).join(", ")}.`);
const subjectsOf = (name) => CASES[name].subjects.filter((subject) => subject.includes(values.subjects));
// Keelson alone runs from the workspace. Once the peers are installed, though, it runs on the copy beside them.
const needsPeers =
  only.flatMap(subjectsOf).some((subject) => SUBJECTS[subject].runtime !== "keelson") ||
  existsSync(join(import.meta.dirname, "node_modules"));
if ((needsPeers && Number.parseInt(process.versions.node, 10) < 24) || process.platform !== "linux") {
  stop("The benchmark needs Linux, and Node 24 or later for the peers. Put such a node first on PATH.");
}
if (!(Number.isInteger(runs) && runs > 0)) stop("--runs takes a whole number from 1 up.");
if (values.write && (values.subjects || only.length < Object.keys(CASES).length))
  stop("--write needs a whole run.");

if (needsPeers) install();
const root = mkdtempSync(join(tmpdir(), "keelson-bench-"));
const results = {};
try {
  for (const name of only) results[name] = await measureCase(name, CASES[name]);
} finally {
  await removeDatabases();
  rmSync(root, { recursive: true, force: true });
}
const { text, missed } = report(results, runs);
console.log(text);
if (values.write) writeDocs(text, results);
process.exitCode = missed > 0 ? 1 : 0;

/** The median of each figure, by subject. The subjects take turns, so a slow spell of the machine hits them all. */
async function measureCase(name, { kind, build, plan, overHttp, flags }) {
  const subjects = subjectsOf(name);
  const server =
    overHttp && (await startModelServer(({ messages }) => replyOverHttp(plan, messages), { record: false }));
  const served = server ? server.model("openai", { contextWindow: 1e9 }) : undefined;
  const samples = Object.fromEntries(subjects.map((subject) => [subject, []]));
  for (let round = 0; round < runs; round++) {
    for (const subject of subjects) {
      console.error(`${name} ${round + 1}/${runs}: ${subject}`);
      const directory = join(root, name, subject.replace(/\W+/g, "-"));
      const job = {
        ...SUBJECTS[subject],
        kind,
        plan,
        served,
        directory,
        scratch: mkdtempSync(join(root, "scratch-")),
      };
      if (!build || round === 0) {
        rmSync(directory, { recursive: true, force: true });
        mkdirSync(directory, { recursive: true });
        if (build) await trial({ ...job, kind: build });
      }
      samples[subject].push({ storedBytes: sizeOf(directory), ...(await trial(job, flags)) });
    }
  }
  if (server) await server.close();
  rmSync(join(root, name), { recursive: true, force: true });
  return Object.fromEntries(subjects.map((subject) => [subject, medians(samples[subject])]));
}

function replyOverHttp(plan, messages) {
  const last = messages.at(-1);
  if (last.text === "Warm up") return "Ready";
  const toolCalls = nextCalls(plan, last.toolCallId);
  return toolCalls.length > 0 ? { toolCalls } : { text: Array(plan.deltas ?? 1).fill(DELTA) };
}

async function trial(job, flags = []) {
  if (job.store === "postgres" && !job.postgres)
    return withDatabase((postgres) => trial({ ...job, postgres }, flags));
  const profiling = values.profile ? ["--cpu-prof", `--cpu-prof-dir=${values.profile}`] : [];
  const args = [...flags, ...profiling, join(import.meta.dirname, "trial.mjs"), JSON.stringify(job)];
  // No key or tracing setting of the user's reaches a subject.
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: {} });
  return JSON.parse(stdout);
}

function medians(samples) {
  const median = (figure) =>
    samples.map((sample) => sample[figure]).sort((a, b) => a - b)[samples.length >> 1];
  const figures = Object.fromEntries(Object.keys(samples[0]).map((figure) => [figure, median(figure)]));
  // A lost delta or an opened session in any run is a miss.
  const heard = Math.min(...samples.map((sample) => sample.heard));
  return { ...figures, heard, opens: Math.max(...samples.map(({ opens }) => opens)) };
}

function stop(message) {
  console.error(message);
  process.exit(2);
}
