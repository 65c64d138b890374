// The stored samples: how to get a copy of one, and what it must hold and do.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { AgentHarness, addUsage, list, messageText, readOperation, unwrap, value } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { canTestPostgres, findPostgres, startPostgres } from "../../../../scripts/postgres.mjs";
import { history, tempDir } from "../support.ts";
import { agent, SESSION_ID } from "./agent.mjs";

export const SAMPLES = join(import.meta.dirname, "samples");

/** The backends that can be tested here. Each gives the location of a new copy of a release's sample. */
export function useSamples() {
  const copy = (version, name) => {
    const location = join(tempDir(), name);
    cpSync(join(SAMPLES, version, name), location, { recursive: true });
    return location;
  };
  const copies = {
    sqlite: (version) => copy(version, "store.db"),
    jsonl(version) {
      const location = copy(version, "jsonl");
      // A store that 0.1.0 has used holds an empty lock file for each session, which the sample leaves out.
      if (version !== "0.1.0") return location;
      mkdirSync(join(location, ".locks"));
      for (const name of ["a", "b"]) writeFileSync(join(location, ".locks", name), "");
      return location;
    },
  };
  if (!canTestPostgres("the PostgreSQL sample")) return copies;

  let server: Awaited<ReturnType<typeof startPostgres>>;
  let schemas = 0;
  beforeAll(async () => {
    server = await startPostgres({ fsync: "off" });
  });
  afterAll(() => server?.remove());
  const postgres = (version) => {
    const name = `copy_${++schemas}`;
    const steps = [
      "-f",
      join(SAMPLES, version, "postgres.sql"),
      "-c",
      `ALTER SCHEMA keelson RENAME TO ${name}`,
    ];
    const flags = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", ...steps, server.url];
    execFileSync(join(findPostgres(), "psql"), flags, { stdio: "pipe" });
    return `${server.url}?schema=${name}`;
  };
  return { ...copies, postgres };
}

const EARLIER = ["user: One", "user: Two"];
const ANSWERED = [...EARLIER, "user: Go", "assistant: Done"];
const ANSWERED_LATE = [...EARLIER, "user: Go", "assistant: ", "assistant: Done"];
const CALLED = ["user: Go", "assistant: "];

/** The lanes that are named after their state, with the history of each once it is resumed. */
const STATES = {
  starting: ANSWERED,
  checkpoint: ANSWERED,
  "assistant.ready": ANSWERED,
  "assistant.effect_pending": ANSWERED_LATE,
  "assistant.retry_wait": ANSWERED_LATE,
  tools: [...EARLIER, ...CALLED, "toolResult: look again", "assistant: Done"],
  "deferred.suspended": ANSWERED_LATE,
  "deferred.effect_pending": ANSWERED_LATE,
  "summary.deciding": [...EARLIER, "compaction"],
  "summary.ready": ["branch_summary"],
  "summary.effect_pending": [...EARLIER, "compaction"],
  "summary.retry_wait": [...EARLIER, "compaction"],
  "navigation.ready_to_commit": [],
};

const RESUMED = {
  ...STATES,
  inbox: [
    ...["user: Go", "user: Steer", "custom", "assistant: Done"],
    ...["user: Follow up", "user: Sent", "assistant: Done"],
  ],
  aborting: ["user: Go"],
  streaming: ["user: Go", "assistant: Half an answ", "assistant: Done"],
  batch: [
    ...CALLED,
    "toolResult: Shipped: pack done",
    expect.stringMatching(/unknown.*Card accepted/s),
    "toolResult: look done",
    "assistant: Done",
  ],
  approval: [...CALLED, "toolResult: refund 7 again", "assistant: Done"],
  subagent: [...CALLED, "toolResult: Done", "assistant: Done"],
};

/** Opens the sample session, and takes all its operations to their ends. */
export async function expectResumes(repo) {
  expect(await repo.list({ pending: true })).toMatchObject([{ id: SESSION_ID }]);

  const effects = [];
  const session = await repo.open(SESSION_ID);
  const { harness } = await AgentHarness.create({
    ...agent((name) => {
      effects.push(name);
      return `${name} again`;
    }),
    session,
    models: scriptedModels(() => "Done", { polls: () => "Done" }),
    clock: fakeClock(Date.UTC(2031, 0, 1)),
  });
  onTestFinished(() => harness.close());

  await expectStored(harness);
  await expectRepeatsWriteNothing(harness);
  await resumeAll(harness);
  expect(effects).toEqual(["look", "post", "refund 7", "refund 8"]);

  for (const { runId } of await harness.unacknowledgedResults()) await harness.acknowledgeResult(runId);
  expect(await repo.list({ pending: true })).toEqual([]);
  for (const prefix of ["due/", "wait/"]) expect(await repo.scanIndex({ prefix })).toEqual([]);
  expect(await repo.runs({ status: ["resumable", "waiting", "aborting"] })).toEqual({ runs: [] });
  const ledger = (await session.readUsage()).map(({ usage }) => usage);
  expect((await repo.spend()).total.totalTokens).toBe(ledger.reduce(addUsage).totalTokens);
}

async function expectStored(harness) {
  const { session } = harness;
  for (const at in STATES) expect((await readOperation(session, at)).state.at).toBe(at);
  expect(await history(harness)).toEqual([
    expect.stringContaining("user: First"),
    "assistant: Héllo 👋",
    "branch_summary",
    "compaction",
  ]);
  expect(await session.getValue(value("shop", "cart"))).toEqual({ items: ["a\u0000b"] });
  expect(await session.readList(list("shop", "log"))).toMatchObject([{ value: 1 }, { value: 2 }]);
  expect((await harness.getUsage())[0].usage).toMatchObject({ input: 7, output: 3 });
  expect(await (await harness.lane("inbox")).getThinkingLevel()).toBe("low");
}

async function expectRepeatsWriteNothing(harness) {
  const { lastSeq } = harness.session;
  const images = [{ type: "image", data: "AAAA", mimeType: "image/png" }];
  const first = unwrap(await harness.prompt({ prompt: "First", images, operationId: "first" }));
  expect(messageText(first.finalMessage)).toBe("Héllo 👋");
  expect((await harness.prompt({ prompt: "Other", operationId: "first" })).error.name).toBe(
    "OperationConflict",
  );
  unwrap(await harness.navigateTree(first.tipId, { summarize: true, label: "Turn", operationId: "back" }));
  unwrap(await harness.compact({ customInstructions: "Be brief", operationId: "shrink" }));

  const second = unwrap(await harness.send("Second", { id: "second" }));
  expect(second.duplicate).toBe(true);
  expect(await harness.unacknowledgedResults()).toEqual([await second.answer()]);
  const inbox = await harness.lane("inbox");
  expect(unwrap(await inbox.send("Sent", { id: "queued", drive: false })).duplicate).toBe(true);
  expect(harness.session.lastSeq).toBe(lastSeq);
}

async function resumeAll(harness) {
  for (const [name, expected] of Object.entries(RESUMED)) {
    const lane = await harness.lane(name);
    const { operation } = (await lane.watch()).snapshot;
    for (const { invocationId } of operation.approvals) unwrap(await lane.approve(invocationId));
    const kind = name === "aborting" ? "aborted" : "completed";
    expect(unwrap(await lane.resume()), name).toMatchObject({ kind, runId: name });
    expect(await history(lane), name).toEqual(expected);
  }
  expect((await harness.getResult("aborting")).drained.steer).toMatchObject([
    { message: { content: [{ text: "Drained" }] } },
  ]);
  const { queues } = (await (await harness.lane("inbox")).watch()).snapshot;
  expect(queues.nextRun).toMatchObject([{ message: { content: [{ text: "Next run" }] } }]);
}
