import { AgentHarness, BACKGROUND_CONTEXT, unwrap } from "keelson";
import { readTimeline, viewSession } from "keelson/read";
import { fakeClock, scriptedModels } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { agent, SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { useSamples } from "./sample.ts";

const copies = useSamples();
const NOW = Date.UTC(2031, 0, 1);

test("the runs that 0.1.0 stored have timelines, as they stand and once they are resumed", async () => {
  const repo = await openStore("sqlite", copies.sqlite("0.1.0"));
  onTestFinished(() => repo.close());
  const spansOf = async (runId) =>
    (
      await viewSession(repo, SESSION_ID, (view) =>
        readTimeline(view, { runId, now: NOW }, BACKGROUND_CONTEXT),
      )
    ).spans;
  const kindsOf = async (runId) =>
    (await spansOf(runId)).map(({ kind, endedAt }) => (endedAt === undefined ? `${kind}…` : kind)).join(" ");
  const stored = {
    first: "request",
    shrink: "summary",
    streaming: "request…",
    approval: "request approval…",
    "assistant.retry_wait": "request retry…",
    "summary.retry_wait": "summary retry…",
    "deferred.suspended": "request deferred…",
    batch: "request tool tool… tool…",
    subagent: "request subagent child…",
  };
  const found = await Promise.all(Object.keys(stored).map(async (runId) => [runId, await kindsOf(runId)]));
  expect(Object.fromEntries(found)).toEqual(stored);
  expect((await spansOf("subagent"))[1].subagents).toMatchObject([
    { task: "Refund 8", status: "waiting", parent: { lane: "subagent" } },
  ]);

  const { harness } = await AgentHarness.create({
    ...agent((name) => `${name} again`),
    session: await repo.open(SESSION_ID),
    models: scriptedModels(() => "Done"),
    clock: fakeClock(NOW),
  });
  onTestFinished(() => harness.close());
  for (const name of ["batch", "approval", "subagent", "assistant.retry_wait"]) {
    const lane = await harness.lane(name);
    for (const { invocationId } of (await lane.watch()).snapshot.operation.approvals)
      await lane.approve(invocationId);
    expect(unwrap(await lane.resume()).kind).toBe("completed");
  }
  const longOnes = async (runId) =>
    (await spansOf(runId)).flatMap(({ kind, startedAt, endedAt }) =>
      endedAt - startedAt > 60_000 ? kind : [],
    );
  expect(await longOnes("batch")).toEqual(["downtime"]);
  expect(await longOnes("approval")).toEqual(["approval"]);
  expect(await longOnes("subagent")).toEqual(["child"]);
  expect(await longOnes("assistant.retry_wait")).toEqual(["downtime"]);
  expect(await spansOf("batch")).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ name: "charge", unknownOutcome: true }),
      expect.objectContaining({ name: "ship", again: "replay" }),
    ]),
  );
});
