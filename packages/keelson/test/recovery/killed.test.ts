import { fork } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { jsonlRepo, messageText, readSnapshots, sqliteRepo } from "keelson";
import { describe, expect, onTestFinished, test } from "vitest";
import { startModelServer } from "../../../../scripts/model-server.mjs";
import { gate, tempDir } from "../support.ts";

/** A store and a model server that outlive the workers that use them. */
async function stage(backend, format, replies) {
  const cwd = tempDir();
  const server = await startModelServer((_, index) => replies[index]);
  const repo = await (backend === "sqlite" ? sqliteRepo(join(cwd, "store.db")) : jsonlRepo(cwd));
  onTestFinished(() => Promise.all([server.close(), repo.close()]));
  const settings = JSON.stringify({ backend, model: server.model(format) });

  function start(operationId = "job") {
    const child = fork(new URL("worker.mjs", import.meta.url), [settings, operationId], {
      cwd,
      execArgv: [],
    });
    onTestFinished(() => child.kill("SIGKILL"));
    const closed = once(child, "close");
    const messages = {};
    const said = (type) => (messages[type] ??= gate());
    child.on("message", (message) => said(message.type).resolve(message));
    const tooSoon = (type) => closed.then(() => Promise.reject(new Error(`The worker never said ${type}`)));
    return {
      closed,
      said: (type) => Promise.race([said(type), tooSoon(type)]),
      async kill() {
        child.kill("SIGKILL");
        expect(await closed).toEqual([null, "SIGKILL"]);
      },
    };
  }

  return {
    start,
    requests: server.requests,
    /** Runs a worker to its end. */
    async finish(operationId) {
      const worker = start(operationId);
      const [{ snapshot }, { outcome }] = await Promise.all([worker.said("opened"), worker.said("finished")]);
      expect(await worker.closed).toEqual([0, null]);
      expect(outcome.kind).toBe("completed");
      expect(await repo.list({ pending: true })).toEqual([]);
      expect(server.requests.filter((request) => request.refused)).toEqual([]);
      return { snapshot, outcome };
    },
    async stored() {
      const session = await repo.open("s", { readOnly: true });
      const [snapshot] = await readSnapshots(session, { now: Date.now() }).finally(() => session.close());
      return snapshot;
    },
    effects() {
      const path = join(cwd, "effects.log");
      return existsSync(path) ? readFileSync(path, "utf8").trim().split("\n").map(JSON.parse) : [];
    },
  };
}

const calling = (calls) => ({
  toolCalls: Object.entries(calls).map(([name, input]) => ({ name, arguments: input })),
});
const results = (request) => request.messages.filter(({ role }) => role === "tool").map(({ text }) => text);
const streamed = (s) =>
  expect.poll(async () => (await s.stored()).operation?.streamingMessage?.content, { timeout: 40_000 });
const NEVER = new Promise(() => {});

describe.each([
  ["sqlite", "openai"],
  ["jsonl", "anthropic"],
])("SIGKILL on %s, in the %s format", { timeout: 180_000 }, (backend, format) => {
  test("in mid-stream keeps the half answer, and never runs its half call", async () => {
    const cut = { text: ["One", " two"], toolCalls: [{ name: "a", arguments: ['{"to":', NEVER] }] };
    const s = await stage(backend, format, [cut, "Whole"]);
    const worker = s.start();
    await worker.said("opened");
    const half = [{ text: "One two" }, { name: "a", partialArguments: '{"to":' }];
    await streamed(s).toMatchObject(half);
    await worker.kill();

    const { snapshot, outcome } = await s.finish();
    expect(snapshot.operation).toMatchObject({ id: "job", streamingMessage: { content: half } });
    expect(messageText(outcome.finalMessage)).toBe("Whole");
    expect((await s.stored()).transcript).toMatchObject([
      { message: { role: "user" } },
      { recovered: true, message: { stopReason: "error", content: half } },
      { message: { stopReason: "stop" } },
    ]);
    expect(s.requests[1].body).toEqual(s.requests[0].body);
    expect(s.effects()).toEqual([]);
  });

  test("in mid-tool keeps a finished result, and says that the other's outcome is unknown", async () => {
    const s = await stage(backend, format, [calling({ b: { hang: true }, a: {} }), "Done"]);
    const worker = s.start();
    await Promise.all([worker.said("hanging"), worker.said("a ended")]);
    await worker.kill();

    const { snapshot, outcome } = await s.finish();
    expect(snapshot.operation).toMatchObject({
      finishedTools: [{ toolName: "a" }],
      runningTools: [{ toolName: "b", partialResult: { content: [{ text: "Halfway" }] } }],
    });
    expect(results(s.requests[1])).toEqual([expect.stringMatching(/unknown.*Halfway/s), "a done"]);

    // The same operation id, a third time and after its end.
    expect((await s.finish()).outcome).toEqual(outcome);
    expect(s.requests).toHaveLength(2);
    expect(s.effects().map(({ what }) => what)).toEqual(["b", "a"]);
  });

  test("in a safe tool reruns it with its arguments and id, but not its finished step", async () => {
    const args = { hang: true, step: true };
    const s = await stage(backend, format, [calling({ safe: args }), "Done"]);
    const worker = s.start();
    await worker.said("hanging");
    await worker.kill();

    const { snapshot } = await s.finish();
    const id = snapshot.operation.runningTools[0].invocationId;
    expect(s.effects()).toEqual(["step", "safe", "safe"].map((what) => ({ what, args, id })));
    expect(results(s.requests[1])).toEqual(["safe done"]);
  });

  test("by a safe tool, every time, stops after three replays", async () => {
    const s = await stage(backend, format, [calling({ safe: { die: true } }), "Gave up", "Still here"]);
    for (let run = 0; run < 4; run++) expect(await s.start().closed).toEqual([null, "SIGKILL"]);

    await s.finish();
    expect(s.effects()).toHaveLength(4);
    expect(results(s.requests[1])).toEqual([expect.stringContaining("in each of 3 replays")]);
    expect(messageText((await s.finish("next")).outcome.finalMessage)).toBe("Still here");
  });
});

test.each(["sqlite", "jsonl"])(
  "SIGKILL on %s in unsigned thinking sends back only the signed",
  async (backend) => {
    const s = await stage(backend, "anthropic", [
      { thinking: "First thought", signature: "sig/+1=", ...calling({ a: {} }) },
      { thinking: ["Second thought", NEVER] },
      "Done",
    ]);
    const worker = s.start();
    await worker.said("a ended");
    await streamed(s).toMatchObject([{ thinking: "Second thought" }]);
    await worker.kill();

    await s.finish();
    const { body } = s.requests[2];
    expect(body.messages[1].content[0]).toEqual({
      type: "thinking",
      thinking: "First thought",
      signature: "sig/+1=",
    });
    expect(JSON.stringify(body)).not.toContain("Second thought");
  },
);
