// One start of a host or a cluster's worker, some of whose sessions kill it. It prints what it hears as lines of
// JSON, and closes once nothing is due.
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createHost, defineTool, jsonlRepo, messageText, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

const { backend, store, killers = {}, how = "SIGKILL", sends = [], ...work } = JSON.parse(process.argv[2]);
const { turns = 2, stepMs = 20, longTools = false } = work;
const say = (event) => writeSync(1, `${JSON.stringify(event)}\n`);

const DEATHS = {
  SIGKILL: () => process.kill(process.pid, "SIGKILL"),
  exit: () => process.exit(9),
  throw: () =>
    new Promise(() =>
      setImmediate(() => {
        throw new Error("uncaught");
      }),
    ),
  heap() {
    for (const held = []; ; ) held.push(new Array(1e6).fill(0.5));
  },
};
const dieAt = (place, id) => (killers[id] === place ? DEATHS[how]() : undefined);
const isOver = async () =>
  (await host.repo.scanIndex({ prefix: "aside" })).length === Object.keys(killers).length;

function agent(id) {
  const execute = async () => {
    await dieAt("tool", id);
    await dieAt("unsafe tool", id);
    do await sleep(stepMs);
    while (longTools && !(id in killers) && !(await isOver()));
  };
  const replay = killers[id] === "unsafe tool" ? "never" : "safe";
  const tools = [
    defineTool({ name: "work", description: "Works", parameters: { type: "object" }, replay, execute }),
  ];
  const models = scriptedModels(async ({ messages }) => {
    await sleep(stepMs);
    const done = messages.filter(({ role, isError }) => role === "toolResult" && !isError).length;
    return done < turns - 1 ? { toolCalls: [{ name: "work" }] } : "done";
  });
  return { models, tools, limits: { maxTurns: 1e6 } };
}

const options = {
  async agent(id) {
    await dieAt("agent", id);
    return agent(id);
  },
  async onOpen(harness, id) {
    await dieAt("onOpen", id);
    const place = killers[id] ?? "";
    if (/^(before|after)_/.test(place)) harness.hooks.on(place, () => dieAt(place, id));
    if (/_(start|end)$/.test(place) && place !== "before_run_end")
      harness.events.on(place, () => dieAt(place, id));
  },
  async onResult({ kind, finalMessage }, id) {
    await dieAt("onResult", id);
    say({ id, result: kind, text: finalMessage && messageText(finalMessage) });
  },
  onError: ({ name, message }, id) => say({ id, error: name, message }),
};
const host =
  backend === "cluster"
    ? await (await import("@keelson/cluster")).createCluster({ url: store, ...options })
    : createHost({ repo: await (backend === "jsonl" ? jsonlRepo : sqliteRepo)(store), ...options });

say({ ready: true });
await Promise.all(sends.map(async (id) => unwrap(await host.send(id, "go", { id: "first" }))));
while ((await host.repo.scanIndex({ prefix: "due/", limit: 1 })).length > 0) await sleep(50);
await host.close();
await host.repo.close();
