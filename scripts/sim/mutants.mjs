// Shows that the simulator's checks can fail: npm run sim:mutants. Each bug goes into a copy of the build, alone.
import { spawnSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { copyBuild } from "./copy-build.mjs";

const MOST_RUNS = 5000;

/** Each is: the bug, its file, the code, what replaces it, and the invariant that must catch it. */
const MUTANTS = [
  [
    "no intent is stored for a tool",
    "core/dist/state/state-writes.js",
    "if (sameBatch && old.batch.calls[index] === call)",
    'if (sameBatch && (old.batch.calls[index] === call || call.status === "effect_pending"))',
    "an effect follows its intent",
  ],
  [
    "no sync before a tool starts",
    "runtime/dist/drive/tools/start-calls.js",
    "await drive.hub.sync(drive.context);",
    ";",
    "a tool's intent is synced first",
  ],
  [
    "no sync before input is acknowledged",
    "runtime/dist/lane/kernel.js",
    "await this.hub.sync(context);",
    "",
    "acknowledged means synced",
  ],
  [
    "a tool that is no longer safe is replayed",
    "runtime/dist/drive/tools/start-calls.js",
    '|| tool.replay !== "safe"',
    "",
    "a never tool runs at most once",
  ],
  [
    "an abort drops a queued steer",
    "runtime/dist/lane/abort.js",
    "frozen({ steer, followUp })",
    "frozen({ steer: [], followUp })",
    "input is in exactly one place",
  ],
  [
    "a redelivered message is taken again",
    "runtime/dist/lane/send.js",
    "if (!record) {",
    "if (!record || record.runId) {",
    "input is in exactly one place",
  ],
  [
    "a call id that the model repeats is sent twice",
    "core/dist/context/provider-context.js",
    "this.#callIds.add(id);",
    "",
    "every request is valid",
  ],
  [
    "a summary is not billed",
    "runtime/dist/drive/summary.js",
    'charge(tx, { source: "summary",',
    'void (tx, { source: "summary",',
    "the ledger matches the requests",
  ],
  [
    "memos outlive their call",
    "runtime/dist/drive/tools/batch-state.js",
    "staging.memoNames ?? []",
    "[]",
    "an ended operation leaves nothing behind",
  ],
  [
    "the inbox is read back in the wrong order",
    "core/dist/restore.js",
    "a.seq - b.seq",
    "b.seq - a.seq",
    "memory equals a fresh attachment",
  ],
  [
    "a fold keeps a finished tool",
    "core/dist/observe/apply-event.js",
    "without(finishedTools, event.entry.id)",
    "finishedTools",
    "folded events equal the snapshot",
  ],
  [
    "the classifier never says blocked",
    "core/dist/classify.js",
    'return { status: "blocked", missing };',
    'return { status: "resumable" };',
    "the classifier foretells resume",
  ],
  [
    "a waiting caller's abort listener stays on",
    "runtime/dist/lane/waiters.js",
    'abortSignal?.removeEventListener("abort", leave);',
    "",
    "no timer or listener leaks",
  ],
  [
    "a tool's late write rejects unobserved",
    "runtime/dist/drive/tools/invocation.js",
    "promise.catch(() => { });",
    "",
    "no unhandled rejection",
  ],
  [
    "the end of a tool does not wake its drive",
    "runtime/dist/drive/tools/batch.js",
    "drive.wake();",
    "",
    "everything settles",
  ],
];

const { directory, root } = copyBuild();
try {
  for (const [bug, path, code, replacement, invariant] of MUTANTS) {
    const file = join(root, "node_modules/@keelson", path);
    const original = readFileSync(file, "utf8");
    if (original.split(code).length !== 2) {
      console.log(`STALE   ${bug}: ${path} does not hold \`${code}\` exactly once. Update this mutant.`);
      process.exitCode = 1;
      continue;
    }
    writeFileSync(file, original.split(code).join(replacement));
    const args = [join(root, "sim/main.mjs"), "--runs", String(MOST_RUNS)];
    const { stdout, stderr, status } = spawnSync(process.execPath, args, { encoding: "utf8" });
    writeFileSync(file, original);
    const [, seed, broken] = /^Seed (\d+) breaks "(.*?)"/.exec(stdout) ?? [];
    if (status === 1 && broken === invariant) {
      console.log(`caught  ${bug}: seed ${seed} breaks "${broken}"`);
    } else {
      console.log(
        `MISSED  ${bug}: expected "${invariant}", got ${broken ? stdout.split("\n")[0] : "nothing"}${stderr}`,
      );
      process.exitCode = 1;
    }
  }
} finally {
  rmSync(directory, { recursive: true });
}
