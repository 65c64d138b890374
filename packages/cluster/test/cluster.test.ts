import {
  AgentHarness,
  ApprovalConflict,
  applyEvent,
  LaneBusy,
  messageText,
  NothingToAbort,
  NothingToCompact,
  SendConflict,
  SessionNotFound,
  unwrap,
  value,
  withAbortSignal,
} from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect } from "vitest";
import { z } from "zod";
import { gate, lines, tool } from "../../keelson/test/support.ts";
import { startProxy } from "../../storage-postgres/test/proxy.ts";
import { eventually, openRepo, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, answer, join } from "./support.ts";

const { postgres, test } = usePostgres("the tests of the cluster");

/** A worker, and a node that only calls. */
async function pair(tools = [], options = {}) {
  const url = postgres.newUrl();
  const [worker, front] = await Promise.all([join(url, { agent: agentWith(tools), ...options }), join(url)]);
  return { url, worker, front };
}

/** A tool that runs until it is let go or signalled. */
function slowTool(more = {}) {
  const [started, finish] = [gate(), gate()];
  const self = { started, finish, runs: 0 };
  const execute = (_args, { signal }) => {
    self.runs++;
    started.resolve(signal);
    signal.addEventListener("abort", () => finish.resolve("signalled"));
    return finish;
  };
  return Object.assign(self, { tool: tool("slow", execute, more) });
}

async function transcript(node, id = "s") {
  const watch = await node.watch(id);
  watch.unsubscribe();
  return lines(watch.snapshot.transcript.map(({ message }) => message));
}

async function approvalOf(node) {
  return eventually(async () => {
    const watch = await node.watch("s");
    watch.unsubscribe();
    return watch.snapshot.operation.approvals[0].invocationId;
  });
}

/** Stores a call and stops waiting for it, so that a test can queue several before any worker exists. */
async function leave(url, call) {
  const count = async () => (await postgres.sql(url, "SELECT FROM commands")).length;
  const before = await count();
  const waiting = new AbortController();
  const called = call(withAbortSignal(waiting.signal)).catch((error) => error.name);
  await eventually(async () => expect(await count()).toBe(before + 1));
  waiting.abort();
  expect(await called).toBe("AbortError");
}

const loseEveryOtherReply = (url) =>
  postgres.sql(
    url,
    `CREATE SEQUENCE replies;
     CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS
       'BEGIN IF nextval(''replies'') % 2 = 1 THEN RAISE ''disk full''; END IF; RETURN NEW; END';
     CREATE TRIGGER fail BEFORE UPDATE OF reply ON commands FOR EACH ROW EXECUTE FUNCTION fail()`,
  );

test("a message is taken once for each id, whichever nodes it is sent to", async () => {
  const results = [];
  const { worker, front } = await pair([], { onResult: (result, id) => results.push([id, result.runId]) });
  const id = `\0\ud800${"long".repeat(3000)}`;
  const sent = await Promise.all([front, worker, front].map((node) => node.send(id, "a\0b", { id: "m" })));
  expect(sent.map(({ value }) => value.duplicate).sort()).toEqual([false, true, true]);
  expect((await front.send(id, "other", { id: "m" })).error).toBeInstanceOf(SendConflict);
  expect((await front.send(id, "other", {}, ["an image"])).error.name).toBe("InvalidInput");
  const [first, ...others] = await Promise.all(sent.map(answer));
  expect(others).toEqual([first, first]);
  expect(await transcript(front, id)).toEqual(["user: a\0b", "assistant: re: a\0b"]);
  await eventually(() => expect(results).toEqual([[id, first.runId]]));
  expect([...worker.errors, ...front.errors]).toEqual([]);
});

test("a worker falls back, and any node reads who answered", async () => {
  const models = scriptedModels(({ model }) =>
    model.id === "spare" ? "Hi" : { error: { message: "No", outOfQuota: true } },
  );
  const agent = () => ({ models, fallback: [{ ...models.defaultModel, id: "spare" }] });
  const { front } = await pair([], { agent });
  expect((await answer(front.send("s", "Go"))).finalMessage.model).toBe("spare");
  const session = await front.repo.open("s", { readOnly: true });
  expect((await session.readUsage()).map(({ model }) => model.modelId)).toEqual(["model", "spare"]);
  await session.close();
});

test("calls that do not wait for each other keep their order, with several workers", async () => {
  const { url, front } = await pair();
  await join(url, { agent: agentWith() });
  const texts = Array.from({ length: 20 }, (_, index) => `m${index}`);
  await Promise.all(texts.map((text) => answer(front.send("s", text))));
  const asked = (await transcript(front)).filter((line) => line.startsWith("user"));
  expect(asked).toEqual(texts.map((text) => `user: ${text}`));
});

test("a steer and an abort reach a run that is in progress on another worker", async () => {
  const slow = slowTool();
  const { url, worker } = await pair([slow.tool]);
  const sent = await worker.send("s", "use slow");
  const signal = await slow.started;
  const other = await join(url, { agent: agentWith() });
  await other.send("s", "hurry", { whenBusy: "steer" });
  const aborted = await other.abort("s");
  expect(lines(aborted.value.drained.steer.map((item) => item.message ?? item))).toEqual(["user: hurry"]);
  expect(signal.reason.name).toBe("RunAborted");
  expect(await answer(sent)).toMatchObject({ kind: "aborted", runId: aborted.value.operationId });
  expect((await other.abort("s")).error).toBeInstanceOf(NothingToAbort);
});

test("a session that waits for approval holds no worker, and any node decides it", async () => {
  const { url, front } = await pair([tool("pay", () => "paid", { approval: true })]);
  const sent = await front.send("s", "use pay");
  const invocationId = await approvalOf(front);
  const free = "SELECT FROM sessions WHERE owner IS NULL AND pending";
  await eventually(async () => expect(await postgres.sql(url, free)).toHaveLength(1));
  expect(await front.repo.scanIndex({ prefix: "due/" })).toEqual([]);
  expect((await front.approve("s", invocationId, { by: "ops" })).value).toMatchObject({ by: "ops" });
  expect(messageText((await answer(sent)).finalMessage)).toBe("re: paid");
  const { error } = await front.deny("s", invocationId);
  expect(error).toBeInstanceOf(ApprovalConflict);
  expect(error).toMatchObject({ name: "ApprovalConflict", approval: { decision: "approved", by: "ops" } });
});

test("a delayed wake is a job of pg-boss, and comes even if that job is lost", async () => {
  const { url, front } = await pair([
    tool("pay", () => "paid", { approval: true, approvalTimeoutMs: 3_600_000 }),
  ]);
  await front.send("s", "use pay");
  const delayed = "SELECT FROM job WHERE start_after > now() + interval '50 minutes'";
  await eventually(async () => expect(await postgres.sql(url, delayed)).toHaveLength(1));

  const quick = await pair([tool("pay", () => "paid", { approval: true, approvalTimeoutMs: 1000 })]);
  await postgres.sql(
    quick.url,
    `CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
     CREATE TRIGGER lose BEFORE INSERT ON job FOR EACH ROW WHEN (NEW.data->>'wake' LIKE '%pause%') EXECUTE FUNCTION lose()`,
  );
  expect((await answer(quick.front.send("s", "use pay"))).kind).toBe("completed");
});

test("a retry that is far off is woken on time", async () => {
  const models = scriptedModels([
    { error: { message: "Busy", retryable: true, retryAfter: { delayMs: 1000 } } },
    "Done.",
  ]);
  const node = await join(postgres.newUrl(), {
    agent: () => ({ models, retry: { baseDelayMs: 1, maxDelayMs: 1 } }),
  });
  const result = await answer(node.send("s", "Hello"));
  expect(result.kind).toBe("completed");
  expect(result.endedAt - result.startedAt).toBeGreaterThanOrEqual(1000);
});

test("refusals are results, and make no session", async () => {
  const { front } = await pair();
  expect((await front.approve("absent", "call")).error).toBeInstanceOf(SessionNotFound);
  expect((await front.abort("absent")).error).toBeInstanceOf(SessionNotFound);
  expect((await front.send("", "Hello")).error.name).toBe("InvalidInput");
  expect((await front.send("s", { big: 1n })).error.name).toBe("InvalidInput");
  await expect(front.watch("absent")).rejects.toBeInstanceOf(SessionNotFound);
  for (const bad of [
    [" "],
    [{ role: "user" }],
    ["Hi", { whenBusy: "never" }],
    ["Hi", { lane: "" }],
    ["Hi", { id: "" }],
  ])
    expect((await front.send("s", ...bad)).error.name).toBe("InvalidInput");
  expect(await front.repo.list()).toEqual([]);
  await front.send("s", "Hello");
  expect((await front.abort("s", { lane: "absent" })).error.name).toBe("LaneNotFound");
  await front.close();
  expect((await front.send("s", "Hello")).error.name).toBe("Closed");
});

test("an agent that throws fails the call, and holds up neither its session nor others", async () => {
  let broken = true;
  const agent = (id) => {
    if (broken && id === "s") throw new RangeError("No such tenant.");
    return agentWith()();
  };
  const { front } = await pair([], { agent });
  await expect(front.send("s", "first")).rejects.toMatchObject({
    name: "RangeError",
    message: "No such tenant.",
  });
  expect(await front.repo.list()).toEqual([]);
  await answer(front.send("other", "Hello"));
  broken = false;
  await answer(front.send("s", "second"));
  expect(await transcript(front)).toEqual(["user: second", "assistant: re: second"]);
});

test("a worker that closes while an agent hangs lets its session go, with no exit counted", async () => {
  const url = postgres.newUrl();
  const front = await join(url);
  await (await front.repo.create({ id: "s" })).close();
  let asked = 0;
  const worker = await join(url, { agent: () => new Promise(() => asked++) });
  const answered = answer(front.send("s", "Hello"));
  await eventually(() => expect(asked).toBe(1));
  await worker.close({ timeoutMs: 0 });
  const session = await front.repo.open("s");
  expect(await session.getValue(value("keelson.exits"))).toBeUndefined();
  await session.close();
  await join(url, { agent: agentWith() });
  await answered;
});

test("a call outlives its caller and its node, and an abort that waited comes before any effect", async () => {
  const url = postgres.newUrl();
  const front = await join(url);
  await leave(url, (context) => front.send("s", "first", {}, context));
  await leave(url, (context) => front.abort("s", {}, context));
  const waiting = front.send("other", "second").catch((error) => error);
  await front.close();
  expect((await waiting).name).toBe("ReplyLost");
  await postgres.sql(url, "DELETE FROM job");

  const results = {};
  await join(url, { agent: agentWith(), onResult: ({ kind }, id) => Object.assign(results, { [id]: kind }) });
  await eventually(() => expect(results).toEqual({ s: "aborted", other: "completed" }));
});

test("a command that is applied again, since its reply was not stored, has one effect and the same reply", async () => {
  const slow = slowTool();
  const { url, worker, front } = await pair([slow.tool]);
  await loseEveryOtherReply(url);
  const sent = await front.send("s", "use slow", { id: "m" });
  expect(sent.value.duplicate).toBe(false);
  expect((await front.send("s", "use slow", { id: "m" })).value.duplicate).toBe(true);
  await slow.started;
  const aborted = await front.abort("s");
  expect(await answer(sent)).toMatchObject({ kind: "aborted", runId: aborted.value.operationId });
  expect(worker.errors.map(({ name }) => name)).toEqual(["StoreFailed", "StoreFailed", "StoreFailed"]);
  expect(slow.runs).toBe(1);
});

test("a watch is live on every node, and ends with its session", async () => {
  const finish = gate();
  async function* text() {
    yield "Half";
    yield await finish;
  }
  const { worker, front } = await pair([], { agent: () => ({ models: scriptedModels([{ text: text() }]) }) });
  const sent = await front.send("s", "Hello");
  const seen = [];
  for (const node of [worker, front]) {
    const watch = await node.watch("s");
    const view = { snapshot: watch.snapshot, types: new Set(), ended: watch.ended };
    watch.start((event) => {
      view.snapshot = applyEvent(view.snapshot, event);
      view.types.add(event.type);
    });
    await eventually(() => expect(messageText(view.snapshot.operation.streamingMessage)).toBe("Half"));
    seen.push(view);
  }
  finish.resolve(" done");
  const result = await answer(sent);
  for (const view of seen) await eventually(() => expect(view.snapshot.lastResult).toEqual(result));
  expect(seen[0].types).toContain("message_update");
  expect(seen[1].types).toContain("message_update");
  await eventually(() => front.repo.delete("s"));
  expect((await seen[1].ended).name).toBe("SessionNotFound");
});

test("a worker that closes lets its tool finish, and another goes on", async () => {
  const slow = slowTool();
  const { url, worker, front } = await pair([slow.tool]);
  const sent = await front.send("s", "use slow");
  await slow.started;
  await join(url, { agent: agentWith([slow.tool]) });
  const closing = worker.close();
  slow.finish.resolve("finished");
  await closing;
  expect(messageText((await answer(sent)).finalMessage)).toBe("re: finished");
  expect(slow.runs).toBe(1);
});

test("a worker that is cut off loses its session, and its tool is signalled and not run again", async () => {
  const slow = slowTool();
  const url = postgres.newUrl();
  const proxy = await startProxy(url);
  await join(proxy.url, { agent: agentWith([slow.tool]), leaseMs: 2000 });
  const front = await join(url);
  const sent = await front.send("s", "use slow");
  const signal = await slow.started;
  proxy.onRequest = () => "hold";
  await join(url, { agent: agentWith([slow.tool]) });
  expect(messageText((await answer(sent)).finalMessage)).toMatch(/unknown/);
  proxy.onRequest = () => undefined;
  for (const deliver of proxy.held) deliver();
  await eventually(() => expect(signal.aborted).toBe(true));
  expect(slow.runs).toBe(1);
});

test("a worker holds no more sessions than its concurrency, and idle ones make room", async () => {
  let [running, most] = [0, 0];
  const busy = tool("busy", async () => {
    most = Math.max(most, ++running);
    await eventually(() => expect(most).toBeGreaterThan(1));
    running--;
    return "done";
  });
  const { front } = await pair([busy], { concurrency: 2, idleMs: 3_600_000 });
  await Promise.all(["a", "b", "c", "d", "e", "f"].map((id) => answer(front.send(id, "use busy"))));
  expect(most).toBe(2);
});

test("work that a plain harness left is picked up, and a failed onResult is called again", async () => {
  const url = postgres.newUrl();
  const session = await (await openRepo(url)).create({ id: "s" });
  const { harness } = await AgentHarness.create({ session, ...agentWith()(), outbox: true });
  await harness.send("Hello", { drive: false });
  await harness.close();
  let attempts = 0;
  const onResult = () => {
    if (++attempts === 1) throw new Error("The webhook is down.");
  };
  const worker = await join(url, { agent: agentWith(), onResult });
  await eventually(async () => expect(await worker.repo.list({ pending: true })).toEqual([]));
  expect(attempts).toBe(2);
});

test("any node shows why a run is blocked, until a worker has what it lacks", async () => {
  const refund = tool("refund", () => "refunded", { approval: true });
  const tools = [refund];
  const { front } = await pair([], { agent: () => agentWith([...tools])() });
  const sent = front.send("s", "use refund");
  const invocationId = await approvalOf(front);
  await eventually(async () => (await front.repo.open("s")).close());
  const early = await front.watch("s");
  let { snapshot } = early;
  early.start((event) => {
    snapshot = applyEvent(snapshot, event);
  });

  tools.pop();
  await front.approve("s", invocationId);
  const blocked = { status: "blocked", missing: { tools: ["refund"] } };
  await eventually(() => expect(snapshot.operation).toMatchObject(blocked));
  early.unsubscribe();
  await eventually(async () => {
    const late = await front.watch("s");
    late.unsubscribe();
    expect(late.snapshot.operation).toMatchObject(blocked);
  });

  tools.push(refund);
  expect(messageText((await answer(sent)).finalMessage)).toBe("re: refunded");
});

test("continue and compact cross nodes, and start one operation each though they are applied twice", async () => {
  const models = scriptedModels([
    { error: { message: "Bad key", retryable: false } },
    "Hello.",
    "A greeting.",
  ]);
  const results = [];
  const { url, worker, front } = await pair([], {
    agent: () => ({ models }),
    onResult: ({ kind }) => results.push(kind),
  });
  expect((await answer(front.send("s", "Hi"))).kind).toBe("failed");
  await loseEveryOtherReply(url);
  const again = unwrap(await front.continue("s"));
  expect(await again.result()).toMatchObject({ kind: "completed", runId: again.operationId });
  expect(await transcript(front)).toContain("assistant: Hello.");
  const compacted = unwrap(await front.compact("s"));
  expect(await compacted.result()).toMatchObject({ operation: "compaction", kind: "completed" });
  expect(worker.errors.map(({ name }) => name)).toEqual(["StoreFailed", "StoreFailed"]);
  expect((await front.compact("s")).error).toBeInstanceOf(NothingToCompact);
  expect([models.requests.length, results]).toEqual([3, ["failed", "completed"]]);
});

test("a refusal keeps its class and its fields from node to node", async () => {
  const slow = slowTool();
  const { front } = await pair([slow.tool]);
  expect((await front.continue("s")).error).toBeInstanceOf(SessionNotFound);
  await front.send("s", "use slow");
  const { error } = await front.continue("s");
  expect(error).toBeInstanceOf(LaneBusy);
  expect(error.operationId).toBe(unwrap(await front.abort("s")).operationId);
});

test("a node that only calls gets typed output", async () => {
  const models = scriptedModels(["Seven.", '{"n":"7"}']);
  const { front } = await pair([], { agent: () => ({ models }) });
  const output = z.object({ n: z.string().transform(Number) });
  expect((await answer(front.send("s", "How many?", { output }))).output).toEqual({ n: 7 });
});

test("commands and wakes in the form that 0.1.0 stored are applied", async () => {
  const url = postgres.newUrl();
  const front = await join(url);
  const pay = tool("pay", () => "paid", { approval: true });
  const waiting = {};
  for (const id of ["a", "b"]) {
    const session = await front.repo.create({ id });
    const { harness } = await AgentHarness.create({ session, ...agentWith([pay])() });
    waiting[id] = unwrap(await harness.prompt("use pay"));
    await harness.close();
  }
  const commands = {
    a: { by: "ops", kind: "approve", invocationId: waiting.a.approvals[0].invocationId },
    b: { kind: "abort", openId: waiting.b.runId },
    c: { kind: "send", message: "Hello", id: "m" },
  };
  for (const [id, command] of Object.entries(commands)) {
    const rest = { awaitsApproval: true, waits: { "run/x": { approval: true } } };
    const wake = JSON.stringify({ wake: JSON.stringify({ session: id, rest }) });
    await postgres.sql(
      url,
      `INSERT INTO commands (session, code_points, kind, body) VALUES ('${id}', ARRAY[ascii('${id}')], '${command.kind}', '${JSON.stringify(command)}');
       INSERT INTO job (name, data, singleton_key) VALUES ('wakes', '${wake}', '${id}')`,
    );
  }
  // Only the wakes can bring these sessions to a worker.
  await postgres.sql(url, "UPDATE last_sweep SET at = 'infinity'");
  const results = {};
  const onResult = ({ kind }, id) => Object.assign(results, { [id]: kind });
  const worker = await join(url, { agent: agentWith([pay]), onResult });
  await eventually(() => expect(results).toEqual({ a: "completed", b: "aborted", c: "completed" }));
  expect(worker.errors).toEqual([]);
});

test("a worker with no onResult does not open a session for its outbox, and a later one delivers it", async () => {
  const url = postgres.newUrl();
  const repo = await openRepo(url);
  const leave = async (id, work) => {
    const session = await repo.create({ id });
    const { harness } = await AgentHarness.create({ session, ...agentWith()(), outbox: true });
    await work(harness);
    await harness.close();
  };
  await leave("ended", (harness) => harness.prompt("Hello"));
  await leave("unfinished", (harness) => harness.send("Hello", { drive: false }));
  const opened = [];
  const first = await join(url, { agent: agentWith(), idleMs: 0, onOpen: (_, id) => opened.push(id) });
  await eventually(async () => expect(await transcript(first, "unfinished")).toHaveLength(2));
  await first.close();
  expect(opened).toEqual(["unfinished"]);
  const delivered = [];
  await join(url, { agent: agentWith(), onResult: (_, id) => delivered.push(id) });
  await eventually(() => expect(delivered).toContain("ended"));
});

test.each([
  ["stays on its worker after each", 60_000, 1],
  ["is opened anew for each", 0, 20],
])(
  "a session whose results are refused, and that %s message, offers each once for each backoff",
  async (_, idleMs, opens) => {
    const [tries, taken] = [[], []];
    let [down, opened] = [true, 0];
    const onResult = ({ finalMessage }) => {
      (down ? tries : taken).push(messageText(finalMessage));
      if (down) throw new Error("The webhook is down.");
    };
    const url = postgres.newUrl();
    const worker = await join(url, { agent: agentWith(), onResult, idleMs, onOpen: () => opened++ });
    const startedAt = Date.now();
    const texts = Array.from({ length: 20 }, (_, index) => `re: ${index}`);
    for (const index of texts.keys()) {
      await answer(worker.send("s", `${index}`));
      if (idleMs === 0)
        await eventually(async () =>
          expect(await postgres.sql(url, "SELECT FROM sessions WHERE owner IS NULL")).toHaveLength(1),
        );
    }
    await eventually(() => expect(new Set(tries).size).toBe(20));
    // The oldest has had its first try, and one for each backoff of 1, 2, 4… seconds that has passed.
    const backoffs = Math.floor(Math.log2(1 + (Date.now() - startedAt) / 1000));
    expect(tries.filter((text) => text === texts[0]).length).toBeLessThanOrEqual(1 + backoffs);
    expect(idleMs === 0 ? Math.min(opened, 20) : opened).toBe(opens);
    down = false;
    await eventually(() => expect(taken.toSorted()).toEqual(texts.toSorted()));
  },
);

test("a full mailbox refuses a send, keeps what it has, and still takes an abort and another session's send", async () => {
  const url = postgres.newUrl();
  const front = await join(url);
  await leave(url, (context) => front.send("s", "first", {}, context));
  const copy = (body, count) =>
    postgres.sql(
      url,
      `INSERT INTO commands (session, code_points, kind, body) SELECT session, code_points, kind, ${body}
        FROM commands, generate_series(1, ${count}) WHERE number = 1`,
    );
  const full = {
    error: { name: "InvalidInput", message: expect.stringMatching(/mailbox.*is full.*worker/) },
  };

  await copy("repeat('x', 32 * 1024 * 1024)", 4);
  expect(await front.send("s", "too many bytes")).toMatchObject(full);
  await postgres.sql(url, "DELETE FROM commands WHERE number > 1");
  await copy("body", 9998);
  await leave(url, (context) => front.send("s", "last", {}, context));
  expect(await front.send("s", "too many calls")).toMatchObject(full);
  await leave(url, (context) => front.abort("s", {}, context));
  await leave(url, (context) => front.send("other", "hello", {}, context));
});
