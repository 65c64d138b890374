import { createCluster } from "@keelson/cluster";
import { createClient } from "@keelson/server/client";
import { postgresRepo } from "@keelson/storage-postgres";
import { messageText } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished, vi } from "vitest";
import { gate, tool } from "../../keelson/test/support.ts";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import { AGENT, calls, expectRefusal, inTurn, NEVER, workspace } from "./support.ts";

const { postgres, test } = usePostgres("the command's tests on PostgreSQL");
/** These start a dozen processes, or wait for a takeover. */
const SLOW = { timeout: 180_000 };

test("every command works on a PostgreSQL store, and none prints its password", SLOW, async () => {
  const refund = calls("refund", { order: 7 });
  const space = await workspace(
    inTurn(refund, "Refunded.", refund, refund, "Left alone.", "Chatted.", "A summary."),
  );
  const store = ["--store", postgres.newUrl()];
  const keelson = async (code, args, options) => {
    const ended = await space.keelson([...args, ...store], { env: { KEELSON_DEBUG: "1" }, ...options });
    expect(ended).toMatchObject({ code });
    expect(ended.stdout + ended.stderr).not.toContain(postgres.server.password);
    return ended.stdout + ended.stderr;
  };
  const ask = async () =>
    /approve (\S+) --session/.exec(await keelson(3, ["run", "Refund", ...space.agent]))[1];

  expect(await keelson(1, ["ls"])).toContain("There is no Keelson store at postgres://keelson@127.0.0.1");
  await keelson(0, ["approve", await ask(), "--session", "s"]);
  expect(await keelson(0, ["resume", ...space.agent])).toContain("Refunded.");
  await ask();
  await keelson(0, ["abort", "--session", "s"]);
  await keelson(0, ["deny", await ask(), "--session", "s"]);
  expect(await keelson(0, ["resume", ...space.agent])).toContain("Left alone.");
  expect(await keelson(0, ["chat", ...space.agent], { input: "Hello\n" })).toContain("Chatted.");
  expect(await keelson(0, ["show", "--session", "s"])).toContain("Refunded.");
  await keelson(0, ["compact", ...space.agent]);
  await keelson(0, ["export", "s.jsonl", "--session", "s"]);
  await keelson(0, ["import", "s.jsonl", "--session", "copy"]);
  await keelson(0, ["fork", "--session", "s", "--as", "branch"]);
  await keelson(0, ["rm", "--session", "s"]);
  expect(await keelson(0, ["check"])).toMatch(/2 sessions.*no problems/);
  expect(await keelson(0, ["ls"])).toMatch(/branch[\s\S]*copy|copy[\s\S]*branch/);
  expect(space.effects()).toEqual(["refund 7"]);
});

test("a worker refuses another kind of store, and names a wrong password without showing it", async () => {
  const space = await workspace();
  expectRefusal(await space.keelson(["worker", ...space.model]), /PostgreSQL store/);
  const wrong = postgres.newUrl().replace(postgres.server.password, "hunter2");
  const refused = await space.keelson(["worker", "--store", wrong, ...space.model]);
  expectRefusal(refused, /password authentication failed/);
  const help = await space.keelson(["worker", "--help"], { env: { KEELSON_STORE: wrong } });
  const mistyped = await space.keelson(["ls", `--stor=${wrong}`]);
  expect(refused.stderr + help.stdout + mistyped.stderr).not.toContain("hunter2");
});

test(
  "a killed worker's run goes on in another, which repeats no tool and stops when asked",
  SLOW,
  async () => {
    const space = await workspace(inTurn(calls("slow"), "It was cut off."));
    const url = postgres.newUrl();
    const startWorker = () => space.start(["worker", "--store", url, "--agent", AGENT, ...space.model]);
    const first = startWorker();
    const front = await createCluster({ url });
    onTestFinished(() => front.close());
    const sent = await front.send("s", "Go");
    await expect.poll(space.effects, { timeout: 40_000 }).toEqual(["slow"]);
    const second = startWorker();
    await first.kill("SIGKILL");
    expect(messageText((await sent.value.answer()).finalMessage)).toBe("It was cut off.");
    expect(space.effects()).toEqual(["slow"]);
    expect(await second.kill("SIGTERM")).toMatchObject({ code: 0, stdout: "" });
  },
);

test("two servers on one store serve each other's running sessions", SLOW, async () => {
  const space = await workspace(inTurn(calls("slow"), calls("refund", { order: 7 }), "Refunded."));
  const env = { KEELSON_STORE: postgres.newUrl(), KEELSON_TOKEN: "a-token-that-is-long-enough" };
  const startServer = async () => {
    const started = space.start(["serve", "--port", "0", "--agent", AGENT, ...space.model], { env });
    await expect.poll(() => started.output.stdout, { timeout: 60_000 }).toContain("\n");
    return createClient({ url: `${new URL(started.output.stdout).origin}/api`, token: env.KEELSON_TOKEN });
  };
  const [here, there] = await Promise.all([startServer(), startServer()]);
  await here.send("s", "Go");
  await expect.poll(space.effects, { timeout: 40_000 }).toEqual(["slow"]);
  await there.send("s", "Then refund", { whenBusy: "steer" });
  space.write("release", "");
  for await (const { snapshot } of there.watch("s")) {
    const [approval] = snapshot.operation?.approvals ?? [];
    if (approval) await there.approve("s", approval.invocationId);
    if (snapshot.lastResult) break;
  }
  const said = (await here.entries("s")).entries.map(({ message }) => messageText(message));
  expect(said).toEqual(expect.arrayContaining(["Then refund", "Refunded."]));
  expect(space.effects()).toEqual(["slow", "refund 7"]);
});

test("each command reaches the worker that holds its session", SLOW, async () => {
  const { keelson, json } = await workspace();
  const url = postgres.newUrl();
  const store = ["--store", url];
  const paid = [];
  const refund = tool("refund", ({ order }) => `${paid.push(order)}`, { approval: true });
  const asks = (order) => ({ toolCalls: [{ name: "refund", args: { order } }] });
  const script = [asks(1), asks(2), asks(3), asks(4), "Done.", "Again.", "The summary."];
  const started = gate();
  const stay = () => {
    started.resolve();
    return NEVER;
  };
  const models = scriptedModels([stay, ...script]);
  const agent = () => ({ models, tools: [refund], compaction: { keepRecentTokens: 1 } });
  const worker = await createCluster({ url, agent });
  onTestFinished(() => worker.close({ timeoutMs: 0 }));
  // A request that never ends keeps the session on the worker.
  await worker.send("s", "Stay", { lane: "side" });
  await started;
  const main = () => json(["show", ...store]);
  const asked = async (order) => {
    await expect
      .poll(main, { timeout: 40_000 })
      .toMatchObject({ operation: { approvals: [{ args: { order } }] } });
    await expect(worker.repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
    return (await main()).operation.approvals[0].invocationId;
  };

  await worker.send("s", "Refund");
  const first = await asked(1);
  expect(await keelson(["approve", first, ...store])).toEqual({
    code: 0,
    stdout: 'Approved refund {"order":1}\n',
    stderr: "",
  });
  expect(await json(["deny", await asked(2), "--by", "ann", ...store])).toMatchObject({
    decision: "denied",
    by: "ann",
  });
  expectRefusal(await keelson(["deny", first, "--session", "s", ...store]), /was approved already/);
  await asked(3);
  expect((await json(["abort", "--lane", "main", ...store])).results).toMatchObject([
    { lane: "main", kind: "aborted" },
  ]);

  const waits = await keelson(["continue", "s", ...store]);
  expect(waits).toMatchObject({ code: 3, stderr: expect.stringContaining(`approve ${await asked(4)}`) });
  await keelson(["deny", await asked(4), ...store]);
  await expect.poll(main, { timeout: 40_000 }).toMatchObject({ operation: null });
  const at = (await main()).transcript.at(-1).parentId;
  expect(await keelson(["continue", "s", "--at", at, ...store])).toMatchObject({
    code: 0,
    stdout: "Again.\n",
  });
  expect(await keelson(["compact", "s", ...store])).toMatchObject({ code: 0 });
  expect((await main()).transcript).toMatchObject([{ type: "compaction" }]);
  expect(paid).toEqual([1]);
});

test(
  "a worker takes a message, a result and a signal, whether or not it holds the session",
  SLOW,
  async () => {
    const { keelson, json } = await workspace();
    const url = postgres.newUrl();
    const where = ["--session", "s", "--store", url];
    const tools = [
      tool("ask", undefined, { external: true }),
      tool("collect", (_args, call) => call.waitFor("paid"), { replay: "safe" }),
    ];
    const [started, asked, answered] = [gate(), gate(), gate()];
    const models = scriptedModels([
      { toolCalls: [{ name: "ask" }, { name: "collect" }] },
      () => started.resolve() ?? NEVER,
      ({ messages }) => messages.slice(-2).map(messageText).join(" "),
    ]);
    const agent = () => ({ models, tools });
    const worker = await createCluster({ url, agent, onWait: asked.resolve, onResult: answered.resolve });
    onTestFinished(() => worker.close({ timeoutMs: 0 }));
    await keelson(["send", "Go", ...where]);
    const { invocationId } = await asked;
    // A request that never ends keeps the session on the worker.
    await worker.send("s", "Stay", { lane: "side" });
    await started;

    const { entryId } = await json(["send", "Later", "--in", "3d", ...where]);
    expect(await json(["cancel", entryId, ...where])).toEqual({ sessionId: "s", status: "cancelled" });
    expect(await keelson(["resolve", invocationId, "Yes", ...where])).toMatchObject({ code: 0, stderr: "" });
    expect(await keelson(["signal", "paid", "500", ...where])).toMatchObject({ code: 0, stderr: "" });
    expect(messageText((await answered).finalMessage)).toBe("Yes 500");
  },
);

test(
  "a command is refused if its session's holder is no worker, and no worker applies it later",
  SLOW,
  async () => {
    const { keelson, json, agent } = await workspace(inTurn(calls("refund", { order: 7 })));
    const url = postgres.newUrl();
    await keelson(["run", "Refund", ...agent, "--store", url]);
    const repo = await postgresRepo(url);
    onTestFinished(() => repo.close());
    const held = await repo.open("s");
    expectRefusal(await keelson(["abort", "--store", url]), /in use/);

    const worker = await createCluster({ url, agent: () => ({ models: scriptedModels([]) }) });
    onTestFinished(() => worker.close({ timeoutMs: 0 }));
    expectRefusal(await keelson(["abort", "--store", url]), /in use/);
    await held.close();
    // Commands are applied in order, so an abort that was left behind would come before this one.
    expect((await worker.approve("s", "none")).error.name).toBe("ApprovalNotFound");
    expect(await json(["ls", "--store", url])).toMatchObject([{ status: "waiting" }]);
  },
);

test.each(["SIGINT", "SIGKILL"])(
  "a command that is on offer when its process gets %s lapses, and no worker applies it later",
  SLOW,
  async (signal) => {
    const { keelson, json, agent, start } = await workspace(inTurn(calls("refund", { order: 7 })));
    const url = postgres.newUrl();
    await keelson(["run", "Refund", ...agent, "--store", url]);
    const front = await createCluster({ url });
    onTestFinished(() => front.close());
    const held = await front.repo.open("s");
    const aborting = start(["abort", "--store", url]);
    const commands = (where) => () => postgres.sql(url, `SELECT FROM commands WHERE ${where}`);
    await expect.poll(commands("kind = 'abort'"), { timeout: 40_000 }).toHaveLength(1);
    await aborting.kill(signal);
    // The offer's five seconds pass.
    await postgres.sql(url, "UPDATE commands SET replied_at = replied_at - interval '5 seconds'");
    await held.close();

    const worker = await createCluster({ url, agent: () => ({ models: scriptedModels([]) }) });
    onTestFinished(() => worker.close({ timeoutMs: 0 }));
    expect((await worker.approve("s", "none")).error.name).toBe("ApprovalNotFound");
    expect(await json(["ls", "--store", url])).toMatchObject([{ status: "waiting" }]);
    await postgres.sql(url, "UPDATE commands SET replied_at = replied_at - interval '1 hour'");
    await expect.poll(commands("true"), { timeout: 40_000 }).toHaveLength(0);
  },
);

test("a worker goes on after a decision on a session that nobody held", SLOW, async () => {
  const { keelson } = await workspace();
  const url = postgres.newUrl();
  const models = scriptedModels([{ toolCalls: [{ name: "refund" }] }, "Refunded."]);
  const tools = [tool("refund", () => "ok", { approval: true })];
  const worker = await createCluster({ url, agent: () => ({ models, tools }), idleMs: 0 });
  onTestFinished(() => worker.close({ timeoutMs: 0 }));
  const sent = await worker.send("s", "Refund");
  await vi.waitFor(async () => (await worker.repo.open("s")).close(), 40_000);
  const [{ approvals }] = JSON.parse((await keelson(["ls", "--json", "--store", url])).stdout);
  expect(await keelson(["approve", approvals[0].invocationId, "--store", url])).toMatchObject({ code: 0 });
  expect(messageText((await sent.value.answer()).finalMessage)).toBe("Refunded.");
});
