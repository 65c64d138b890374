import { retryFailed, withRetryable } from "@keelson/host";
import { SessionNotFound } from "@keelson/session";
import { expect, test, vi } from "vitest";
import { gate, lastText } from "../../runtime/test/support.ts";
import { hosting, send } from "./support.ts";

const script = (request) =>
  lastText(request) === "good" ? "fine" : { error: { message: "bad key", retryable: false } };

/** A store with a run for each "session lane text", and those runs as the store lists them, oldest first. */
async function withRuns(...messages) {
  const site = await hosting();
  const host = site.start({ script });
  const ids = [];
  for (const [id, lane, text] of messages.map((message) => message.split(" ")))
    ids.push((await (await send(host, id, text, { lane })).answer()).runId);
  await host.close();
  const { runs } = await site.repo.runs();
  return { ...site, runs: ids.map((id) => runs.find(({ runId }) => runId === id)) };
}

const nameOf = ({ sessionId, lane, runId }) => ({ sessionId, lane, runId });
const failOpen = (store, error) => vi.spyOn(store, "open").mockRejectedValue(error);

test("a failed run is retryable only while it is its lane's last, and another run is left as it is", async () => {
  const { repo, runs } = await withRuns(
    "a main bad",
    "a main bad",
    "a side bad",
    "b main bad",
    "b main good",
  );
  const marks = [false, true, true, false];
  expect(await withRetryable(repo, runs)).toStrictEqual([
    ...marks.map((retryable, at) => ({ ...runs[at], retryable })),
    runs[4],
  ]);
});

test("no session is read for a run that did not fail, or for a subagent's, which is not retryable", async () => {
  const { repo, runs, viewed } = await withRuns("a main good", "b main bad");
  viewed.length = 0;
  const child = { ...runs[1], subagent: "clerk" };
  expect(await withRetryable(repo, [runs[0], child])).toEqual([runs[0], { ...child, retryable: false }]);
  expect(viewed).toEqual([]);
});

test.each([
  ["is gone is not retryable, and is skipped", new SessionNotFound("a"), false, undefined],
  ["cannot be read may be retryable, and is refused", new RangeError("torn"), undefined, "RangeError"],
])("a run whose session %s", async (_, error, retryable, name) => {
  const { repo, runs, store } = await withRuns("a main bad");
  const page = await repo.runs({ status: "failed" });
  vi.spyOn(repo, "runs").mockResolvedValue(page);
  failOpen(store, error);
  expect(await withRetryable(repo, runs)).toEqual([{ ...runs[0], retryable }]);
  const refused = name ? [{ ...nameOf(runs[0]), error: { name, message: "torn" } }] : [];
  expect(await retryFailed(repo, {}, expect.unreachable)).toEqual({
    retried: [],
    skipped: name ? 0 : 1,
    refused,
  });
});

test("each run of a page is retried, skipped or refused, by what its command gives", async () => {
  const { repo, runs } = await withRuns("a main bad", "b main bad", "c main bad", "d main good");
  const commands = {};
  const refusals = { b: Object.assign(new Error("gone on"), { name: "NothingToRetry" }), c: "no worker" };
  const give = async (id, command) => {
    commands[id] = command;
    if (refusals[id]) throw refusals[id];
  };
  expect(await retryFailed(repo, {}, give)).toEqual({
    retried: [nameOf(runs[0])],
    skipped: 1,
    refused: [{ ...nameOf(runs[2]), error: { name: "Error", message: "no worker" } }],
  });
  const operationId = expect.any(String);
  expect(commands.a).toEqual({ kind: "continue", lane: "main", failedRun: runs[0].runId, operationId });
});

test("a retry works on eight sessions at a time", async () => {
  const { repo, clock } = await withRuns(...Array.from("abcdefghi", (id) => `${id} main bad`));
  const held = gate();
  const give = vi.fn(() => held);
  const page = retryFailed(repo, {}, give);
  await clock.advance(0);
  expect(give).toHaveBeenCalledTimes(8);
  held.resolve();
  expect((await page).retried).toHaveLength(9);
});

test("a caller's signal ends a retry and a look, and is no refusal of a run", async () => {
  const { repo, runs } = await withRuns("a main bad");
  const [caller, reason] = [new AbortController(), new Error("The caller has left.")];
  const context = { abortSignal: caller.signal };
  const give = async () => {
    caller.abort(reason);
    throw new Error("cut off");
  };
  await expect(retryFailed(repo, {}, give, context)).rejects.toBe(reason);
  await expect(withRetryable(repo, runs, context)).rejects.toBe(reason);
});

test("a retry takes each filter of a list of runs, but no status", async () => {
  const { repo, clock } = await withRuns();
  const query = { since: 0, until: clock.now(), actor: "ann", prefix: "a", limit: 1, cursor: undefined };
  expect(await retryFailed(repo, query, expect.unreachable)).toEqual({
    retried: [],
    skipped: 0,
    refused: [],
  });
  await expect(retryFailed(repo, { status: "aborted" }, expect.unreachable)).rejects.toThrow(/retry/);
});
