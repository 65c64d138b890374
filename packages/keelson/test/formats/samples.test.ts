// Stores that released versions wrote. If a change fails here, mend the change: users hold stores like these.
import { execFileSync } from "node:child_process";
import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { postgresRepo } from "@keelson/storage-postgres";
import {
  AgentHarness,
  jsonlRepo,
  list,
  messageText,
  readOperation,
  sqliteRepo,
  unwrap,
  value,
} from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { canTestPostgres, findPostgres, startPostgres } from "../../../../scripts/postgres.mjs";
import { history, tempDir } from "../support.ts";
import { agent, SESSION_ID } from "./agent.mjs";

const SAMPLES = join(import.meta.dirname, "samples");
const BIN = join(import.meta.dirname, "../../../cli/bin/keelson.js");

/** Each opens a sample, given a copy of its release's folder. */
const OPEN = {
  sqlite: (copy) => sqliteRepo(join(copy, "store.db"), { create: false }),
  jsonl: (copy) => jsonlRepo(join(copy, "jsonl"), { create: false }),
  export(copy) {
    const command = [BIN, "import", "export.jsonl", "--store", "imported.db"];
    execFileSync(process.execPath, command, { cwd: copy, stdio: "pipe" });
    return sqliteRepo(join(copy, "imported.db"), { create: false });
  },
  async postgres(copy) {
    const { url, remove } = await startPostgres();
    onTestFinished(remove);
    const flags = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=postgres.sql", url];
    execFileSync(join(findPostgres(), "psql"), flags, { cwd: copy, stdio: "pipe" });
    return postgresRepo(url, { create: false });
  },
};
const KINDS = Object.keys(OPEN).filter(
  (kind) => kind !== "postgres" || canTestPostgres("the PostgreSQL sample"),
);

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

describe.each(readdirSync(SAMPLES))("what %s stored", (version) => {
  test.each(KINDS)("opens and resumes from %s", async (kind) => {
    const copy = tempDir();
    cpSync(join(SAMPLES, version), copy, { recursive: true });
    const repo = await OPEN[kind](copy);
    onTestFinished(() => repo.close());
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
  });
});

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
