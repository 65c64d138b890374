import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import {
  AgentHarness,
  applyEvent,
  createHost,
  jsonlRepo,
  messageText,
  NotErased,
  sqliteRepo,
  subagent,
  unwrap,
} from "keelson";
import { StoreFollower } from "keelson/hosting";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { until } from "../../../runtime/test/support.ts";
import { tempDir, tool } from "../support.ts";

const SECRET = "4111-secret";
const VICTIM = fileURLToPath(new URL("victim.mjs", import.meta.url));
const KINDS = {
  sqlite: { openRepo: sqliteRepo, name: "store.db", lastStep: "Worker" },
  jsonl: { openRepo: jsonlRepo, name: "store", lastStep: "renameSync" },
};

const holders = (directory) =>
  readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((file) => file.isFile() && readFileSync(join(file.parentPath, file.name)).includes(SECRET))
    .map(({ name }) => name);

/** The text is streamed, checkpointed, memoised and given to a subagent, so most of its copies are dead records. */
function agent() {
  const long = `${SECRET} `.repeat(2000);
  const toolCalls = [
    { name: "pay", args: { card: SECRET } },
    { name: "clerk", args: { task: long } },
  ];
  async function pay({ card }, call) {
    await call.step("charge", () => card);
    return "Paid";
  }
  const respond = ({ messages }) =>
    messageText(messages.at(-1)) === "Pay" ? { thinking: SECRET, text: [SECRET, SECRET], toolCalls } : "ok";
  const tools = [tool("pay", pay), subagent({ name: "clerk", description: "Helps" })];
  return { models: scriptedModels(respond), tools };
}

describe.each(Object.keys(KINDS))("on %s", (kind) => {
  const { openRepo, name, lastStep } = KINDS[kind];

  async function stored() {
    const directory = tempDir();
    const path = join(directory, name);
    const connect = async () => {
      const repo = await openRepo(path);
      onTestFinished(() => repo.close());
      return repo;
    };
    const repo = await connect();
    const { harness } = await AgentHarness.create({ ...agent(), session: await repo.create({ id: "s" }) });
    await harness.prompt("Hello");
    await harness.prompt("Pay");
    unwrap(await harness.compact());
    const { id } = (await harness.session.scanEntries()).find((entry) =>
      JSON.stringify(entry).includes(SECRET),
    );
    await repo.close();
    expect(holders(directory)).not.toEqual([]);
    return { directory, path, id, connect };
  }

  test("no file has the text once a host has redacted it, a follower elsewhere forgets it, and the session goes on", async () => {
    const { directory, path, id, connect } = await stored();
    if (kind === "jsonl") {
      // What a killed writer and a killed fork leave.
      appendFileSync(join(path, "s.jsonl"), `{"n":99,"torn":"${SECRET}`);
      cpSync(join(path, "s.jsonl"), join(path, "fork.draft"));
    }
    const host = createHost({ repo: await connect(), agent });
    const follower = new StoreFollower({ repo: await connect(), pollMs: 10, report: expect.unreachable });
    const watch = await follower.watch("s", "main");
    let { snapshot } = watch;
    watch.start((event) => (snapshot = applyEvent(snapshot, event)));
    expect(JSON.stringify(snapshot)).toContain(SECRET);

    expect(unwrap(await host.redact("s", id))).toMatchObject({
      entryIds: [id, expect.any(String)],
      summaries: [expect.any(String)],
    });
    expect(holders(directory)).toEqual([]);
    await until(() => expect(JSON.stringify(snapshot)).not.toContain(SECRET));
    expect((await unwrap(await host.send("s", "Next")).answer()).kind).toBe("completed");
    await follower.close(new Error("The test is over."));
    await host.close();
  });

  test("a kill before the last step is mended by the next opening or by a repeat", async () => {
    const { directory, path, id, connect } = await stored();
    const victim = spawn(process.execPath, [VICTIM, kind, path, id, lastStep], { stdio: "inherit" });
    expect((await once(victim, "exit"))[1]).toBe("SIGKILL");
    expect(holders(directory)).not.toEqual([]);

    const { harness } = await AgentHarness.create({ ...agent(), session: await (await connect()).open("s") });
    const isRedacted = (await harness.session.getEntry(id)).redactedAt !== undefined;
    expect([isRedacted, holders(directory)]).toEqual(kind === "sqlite" ? [true, []] : [false, ["s.jsonl"]]);
    unwrap(await harness.redact(id));
    expect(holders(directory)).toEqual([]);
  });

  test("beside a view that stays open, a success still means that no file has the text", async () => {
    const { directory, id, connect } = await stored();
    const repo = await connect();
    const view = await repo.open("s", { readOnly: true });
    const host = createHost({ repo, agent });
    const outcome = await host
      .redact("s", id)
      .then(unwrap)
      .catch((error) => error);
    expect([outcome instanceof NotErased, holders(directory).length > 0]).toEqual([
      kind === "sqlite",
      kind === "sqlite",
    ]);
    expect((await unwrap(await host.send("s", "Next")).answer()).kind).toBe("completed");
    await view.close();
    expect(holders(directory)).toEqual([]);
    await host.close();
  });
});
