// A host that plays one scenario. In its first life it is killed with SIGKILL; in its second it finishes.
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { createHost, defineTool, jsonlRepo, messageText, sqliteRepo, subagent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

const [name, backend, directory, life] = process.argv.slice(2);
const first = life === "first";
const log = (line) => appendFileSync(join(directory, "effects"), `${line}\n`);
const die = () => first && process.kill(process.pid, "SIGKILL");
const tool = (name, more) =>
  defineTool({ name, description: name, parameters: { type: "object" }, execute: () => log(name), ...more });
const call = (...names) => ({ toolCalls: names.map((name) => ({ name, args: { task: "work" } })) });
const results = ({ messages }) => messages.filter(({ role }) => role === "toolResult");
const helper = (...tools) => subagent({ name: "helper", description: "Helps", systemPrompt: "child", tools });
const echo = ({ messages }) => `re: ${messageText(messages.at(-1))}`;
const send = async (id) => unwrap(await host.send("s", id, { id }));

const scenarios = {
  // Killed when the run's end is stored, before anything has heard of it.
  result: { script: echo, onOpen: (harness) => harness.events.on("run_end", die) },
  // Killed inside `onResult`, after its effect.
  delivery: { script: echo, afterResult: die },
  // The second message arrives as the first run fails, and the process dies with that run's end.
  send: {
    async script(request) {
      if (messageText(request.messages.at(-1)) === "b") return echo(request);
      await send("b");
      return { error: { message: "refused" } };
    },
    onOpen: (harness) => harness.events.on("run_end", die),
    finish: async () => (await send("b")).answer(),
  },
  approval: {
    script: (request) => (results(request).length ? "done" : call("free", "yes", "no")),
    tools: [tool("free"), tool("yes", { approval: true }), tool("no", { approval: true })],
    onOpen: (harness) => harness.events.on("run_suspend", die),
    async finish() {
      const watch = await host.watch("s");
      const [yes, no] = watch.snapshot.operation.approvals;
      unwrap(await host.approve("s", yes.invocationId, { by: "first" }));
      unwrap(await host.approve("s", yes.invocationId, { by: "second" }));
      unwrap(await host.deny("s", no.invocationId, { by: "first", reason: "too much" }));
    },
  },
  subagent: {
    script(request) {
      const done = results(request).length;
      if (request.systemPrompt !== "child") return done ? echo(request) : call("helper");
      if (done === 1) die();
      return [call("one"), call("two"), "child done"][done];
    },
    tools: [helper(tool("one"), tool("two"))],
  },
  spend: {
    script(request) {
      if (request.systemPrompt !== "child") return call("helper");
      if (results(request).length === 5) die();
      return { ...call("turn"), usage: { cost: { total: 0.1 } } };
    },
    tools: [helper(tool("turn"))],
    limits: { maxCostUsd: 1 },
  },
};

const { script, tools, limits, onOpen, afterResult, finish } = scenarios[name];
const store = join(directory, "store");
const repo = await (backend === "sqlite" ? sqliteRepo(store) : jsonlRepo(store));
const host = createHost({
  repo,
  agent: () => ({ models: scriptedModels(script), tools, limits, retry: { baseDelayMs: 1 } }),
  onOpen,
  onResult({ kind, error, finalMessage }) {
    log(`${kind}: ${error?.code ?? messageText(finalMessage)}`);
    afterResult?.();
  },
  scanMs: 20,
});

if (first) await send("a");
else await finish?.();
while ((await repo.list({ pending: true })).length > 0) await setTimeout(5);
// The sender never heard back, so it delivers again.
if (!(await send("a")).duplicate) throw new Error("The message was taken twice");
await host.close();
await repo.close();
