// Shows that the simulator's checks can fail: npm run sim:mutants. Each bug goes into a copy of the build, alone.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { copyBuild } from "./copy-build.ts";

const MOST_RUNS = 5000;

/** The code is as the bundler prints it. Each bug must be caught by its own invariant, and first by that one. */
const MUTANTS: [bug: string, file: string, code: string, replacement: string, invariant: string][] = [
  [
    "no intent is stored for a tool",
    "core/src/state/state-writes.ts",
    "if (sameBatch && old.batch.calls[index] === call)",
    'if (sameBatch && (old.batch.calls[index] === call || call.status === "effect_pending"))',
    "an effect follows its intent",
  ],
  [
    "no sync before a tool starts",
    "runtime/src/drive/tools/batch.ts",
    "await shared.sync(context);",
    ";",
    "a tool's intent is synced first",
  ],
  [
    "no sync before input is acknowledged",
    "runtime/src/commit/committer.ts",
    "await lane.shared.sync(context);",
    "",
    "acknowledged means synced",
  ],
  [
    "a tool that is no longer safe is replayed",
    "runtime/src/drive/tools/check-call.ts",
    '|| tool.replay !== "safe"',
    "",
    "a never tool runs at most once",
  ],
  [
    "an abort drops a queued steer",
    "core/src/transitions/stop.ts",
    "({ steer, followUp })",
    "({ steer: [], followUp })",
    "input is in exactly one place",
  ],
  [
    "a redelivered message is taken again",
    "runtime/src/api/send.ts",
    "if (!record) {",
    "if (!record || record.runId) {",
    "input is in exactly one place",
  ],
  [
    "a call id that the model repeats is sent twice",
    "core/src/context/provider-context.ts",
    "this.#callIds.add(id);",
    "",
    "every request is valid",
  ],
  [
    "the answer to a probe is stored",
    "core/src/transitions/response.ts",
    "if (asksAgain || ",
    "if (asksAgain && !",
    "a probe's answer is thrown away",
  ],
  [
    "a summary is not billed",
    "core/src/transitions/summary.ts",
    'charge(draft, { source: "summary",',
    'void (draft, { source: "summary",',
    "the ledger matches the requests",
  ],
  [
    "memos outlive their call",
    "core/src/transitions/calls.ts",
    "end.memoNames ?? []",
    "[]",
    "an ended operation leaves nothing behind",
  ],
  [
    "the inbox is read back in the wrong order",
    "core/src/restore.ts",
    "a.seq - b.seq",
    "b.seq - a.seq",
    "memory equals a fresh attachment",
  ],
  [
    "a fold keeps a finished tool",
    "core/src/observe/apply-event.ts",
    "without(finishedTools, event.entry.id)",
    "finishedTools",
    "folded events equal the snapshot",
  ],
  [
    "the classifier never says blocked",
    "core/src/classify.ts",
    'return { status: "blocked", missing: suspension.missing };',
    'return { status: "resumable" };',
    "the classifier foretells resume",
  ],
  [
    "a waiting caller's abort listener stays on",
    "runtime/src/commit/waiters.ts",
    'abortSignal?.removeEventListener("abort", leave);',
    "",
    "no timer or listener leaks",
  ],
  [
    "a tool's late write rejects unobserved",
    "runtime/src/drive/tools/invocation.ts",
    "promise.catch(() => {\n  });",
    "",
    "no unhandled rejection",
  ],
  [
    "the end of a tool does not wake its drive",
    "runtime/src/drive/tools/batch.ts",
    "drive.wake();",
    "",
    "everything settles",
  ],
  [
    "a question's expiry is not in the index",
    "core/src/waits.ts",
    "until: call.expiresAt",
    "until: void 0",
    "no wake-up is lost",
  ],
  [
    "a fallback's overflow compacts the lane",
    "core/src/transitions/response.ts",
    "isFallback(draft, state.request.model)",
    "false",
    "no lane is compacted for a fallback",
  ],
  [
    "any failure falls back",
    "core/src/transitions/fallback.ts",
    "(retryable || outOfQuota === true) && !overflow",
    "!overflow",
    "a lasting fault never falls back",
  ],
  [
    "a reader does not look at a run's subagents",
    "core/src/observe/read-snapshots.ts",
    "classified(view, delegated)",
    "classified(view, [])",
    "readers agree with the harness",
  ],
];

const { directory, root } = copyBuild();
try {
  for (const [bug, path, code, replacement, invariant] of MUTANTS) {
    const { file, original, section } = findBuilt(path);
    if (section.split(code).length !== 2) {
      console.log(`STALE   ${bug}: ${path} does not hold \`${code}\` exactly once. Update this mutant.`);
      process.exitCode = 1;
      continue;
    }
    writeFileSync(file, original.split(section).join(section.split(code).join(replacement)));
    const args = [join(root, "node_modules/@keelson/simulator/dist/main.js"), "--runs", String(MOST_RUNS)];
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

/** The part of a package's bundle that a source file became. The bundler heads each part with that file's path. */
function findBuilt(path: string) {
  const [name = "", ...rest] = path.split("/");
  const dist = join(root, "node_modules/@keelson", name, "dist");
  // A build that was restored from the cache leaves older chunks in place, so only those that are imported count.
  const files = new Set([join(dist, "index.js"), join(dist, "internal/index.js")].filter(existsSync));
  for (const file of files) {
    const original = readFileSync(file, "utf8");
    for (const [, chunk = ""] of original.matchAll(/from "(\.[^"]+)"/g)) files.add(join(file, "..", chunk));
    // Its imports may come earlier, under the same heading.
    const section = original
      .split(/^(?=\/\/ src\/)/m)
      .findLast((part) => part.startsWith(`// ${rest.join("/")}\n`));
    if (section) return { file, original, section };
  }
  return { file: "", original: "", section: "" };
}
