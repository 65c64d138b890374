// npm run bench [-- --runs N] [--only CASE,…] [--subjects TEXT] [--profile DIR] [--write]
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs, promisify } from "node:util";
import { startModelServer } from "../model-server.mjs";
import { findPostgres, POSTGRES_MISSING } from "../postgres.mjs";
import { CASES, OWN_RUNTIMES, SUBJECTS } from "./cases.mjs";
import { removeDatabases, withDatabase } from "./databases.mjs";
import { install } from "./install.mjs";
import { sizeOf } from "./measure.mjs";
import { workersTable } from "./report/capacity.mjs";
import { writeDocs } from "./report/docs.mjs";
import { report } from "./report/tables.mjs";
import { save, saved, summarize } from "./results.mjs";
import { DELTA, HURRY, nextCalls } from "./script.mjs";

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
const only = values.only.split(",").filter(Boolean);
if (!(Number.isInteger(runs) && runs > 0)) stop("--runs takes a whole number from 1 up.");
if (!only.every((name) => name in CASES)) stop(`--only takes some of ${Object.keys(CASES).join(", ")}.`);
const subjectsOf = (name) => CASES[name].subjects.filter((subject) => subject.includes(values.subjects));
const chosen = only.flatMap(subjectsOf).map((subject) => SUBJECTS[subject]);
// Once the peers are installed, Keelson too runs on the copy beside them.
const needsPeers =
  chosen.some(({ runtime }) => !OWN_RUNTIMES.includes(runtime)) ||
  existsSync(join(import.meta.dirname, "node_modules"));
if ((needsPeers && Number.parseInt(process.versions.node, 10) < 24) || process.platform !== "linux") {
  stop("The benchmark needs Linux, and Node 24 or later for the peers. Put such a node first on PATH.");
}
if (chosen.some(({ store }) => store === "postgres") && !findPostgres()) stop(POSTGRES_MISSING);
const isWhole = !values.subjects && !values.profile;
if (values.write && !isWhole) stop("--write does not go with --subjects or --profile.");
const earlier = values.write ? saved() : {};
const lacking = Object.keys(CASES).filter((name) => !only.includes(name) && !earlier[name]);
if (values.write && lacking.length > 0)
  stop(`--write needs these too, which have no saved results: ${lacking}.`);

if (needsPeers) install();
const root = mkdtempSync(join(tmpdir(), "keelson-bench-"));
process.once("exit", () => rmSync(root, { recursive: true, force: true, maxRetries: 5 }));
// PostgreSQL is stopped on exit too.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
const measured = { ...earlier };
const failed = [];
for (const name of only) {
  const startedAt = Date.now();
  try {
    measured[name] = { runs, samples: await measureCase(name, CASES[name]) };
    if (isWhole) save(name, runs, measured[name].samples);
  } catch (error) {
    // The other cases are still worth their time.
    console.error(error.stderr || error);
    failed.push(name);
  }
  console.error(`${name} took ${Math.round((Date.now() - startedAt) / 1000)} s.`);
}
await removeDatabases();
const results = summarize(measured);
const { text, missed } = report(results, Math.max(1, ...Object.values(measured).map(({ runs }) => runs)));
console.log([text, workersTable(results)].join("\n\n").trim());
if (failed.length > 0) stop(`These cases failed, so no page was written: ${failed}.`);
if (values.write) writeDocs(text, results);
process.exitCode = missed > 0 ? 1 : 0;

/** The figures of each round, by subject. The subjects take turns, so a slow spell of the machine hits them all. */
async function measureCase(name, { kind, build, plan, overHttp, flags, rounds = runs, once = [] }) {
  const subjects = subjectsOf(name);
  const server =
    overHttp && (await startModelServer(({ messages }) => replyOverHttp(plan, messages), { record: false }));
  const served = server ? server.model("openai", { contextWindow: 1e9 }) : undefined;
  const samples = Object.fromEntries(subjects.map((subject) => [subject, []]));
  for (let round = 0; round < Math.min(rounds, runs); round++) {
    for (const subject of subjects) {
      if (round > 0 && once.includes(subject)) continue;
      console.error(`${name} ${round + 1}/${Math.min(rounds, runs)}: ${subject}`);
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
  return samples;
}

function replyOverHttp(plan, messages) {
  const last = messages.at(-1);
  if (last.text === "Warm up") return "Ready";
  const toolCalls = nextCalls(plan, last.toolCallId);
  if (toolCalls.length > 0) return { toolCalls };
  return { text: Array(plan.deltas ?? 1).fill(DELTA), delayMs: last.text === HURRY ? undefined : plan.gapMs };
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

function stop(message) {
  console.error(message);
  process.exit(2);
}
