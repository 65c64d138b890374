// Plays one scenario whose data is larger than the heap that its test allows. With a `killAt` it is killed at that
// call, and the next process finishes the run. It prints what became of the run.
import { parseArgs } from "node:util";
import { postgresRepo } from "@keelson/storage-postgres";
import {
  AgentHarness,
  applyEvent,
  createHost,
  defineTool,
  jsonlRepo,
  messageText,
  sqliteRepo,
  subagent,
  unwrap,
} from "keelson";
import { scriptedModels } from "keelson/testing";

const text = { type: "string" };
const { values } = parseArgs({
  options: {
    scenario: text,
    backend: text,
    store: text,
    count: text,
    bytes: text,
    killAt: text,
    history: text,
    hosted: { type: "boolean" },
  },
});
const [count, bytes, killAt] = [values.count, values.bytes, values.killAt].map(Number);

/** Text that takes its full size on the heap. A repeat alone would not, and nor would a Buffer's. */
const bulk = () => JSON.parse(`"${"x".repeat(bytes)}"`);
const dieAt = (number) => number === killAt && process.kill(process.pid, "SIGKILL");
const call = (number, name = "work") => ({ name, args: { number, task: `${number}` } });
const tool = (execute) =>
  defineTool({ name: "work", description: "Works", parameters: { type: "object" }, replay: "safe", execute });

/** Calls a tool once a turn. The number is in the newest call, since a compaction takes the others away. */
const oneByOne =
  (name) =>
  ({ messages }) => {
    const last = messages.findLast(({ role }) => role === "assistant")?.content[0].arguments.number ?? 0;
    dieAt(last);
    return last < count ? { toolCalls: [call(last + 1, name)] } : "Done";
  };
const allAtOnce =
  (name) =>
  ({ messages }) =>
    messages.length > 1
      ? "Done"
      : { toolCalls: Array.from({ length: count }, (_, index) => call(index + 1, name)) };

/** The first call of a batch ends last, so every other result has to wait for it. */
function firstEndsLast(result) {
  return tool(async ({ number }, { harness }) => {
    if (number > 1) return result();
    const watch = await harness.watch();
    let waiting = watch.snapshot.operation.finishedTools.length;
    if (waiting < count - 1)
      await new Promise((resolve) =>
        harness.events.on("tool_end", () => ++waiting === count - 1 && resolve()),
      );
    watch.unsubscribe();
    dieAt(count);
    return result();
  });
}

/** Each subagent calls `work`, and then gives `next`. */
function withSubagents(parent, next) {
  const ask = { ...tool(() => "ok"), name: "ask", approval: true };
  return {
    script: ({ systemPrompt, messages }) => {
      if (systemPrompt !== "child") return parent({ messages });
      return [{ toolCalls: [call(1)] }, next][(messages.length - 1) / 2] ?? "Done";
    },
    tool: subagent({ name: "helper", description: "Helps", systemPrompt: "child", tools: [tool(bulk), ask] }),
  };
}

const withDetails = () => ({ content: "ok", details: { data: bulk() } });
const scenarios = {
  details: { script: oneByOne(), tool: tool(withDetails) },
  batch: { script: allAtOnce(), tool: firstEndsLast(withDetails) },
  batchText: { script: allAtOnce(), tool: firstEndsLast(bulk) },
  images: {
    script: oneByOne(),
    tool: tool(() => ({ content: [{ type: "image", data: bulk(), mimeType: "image/png" }] })),
  },
  custom: {
    script: oneByOne(),
    tool: tool(async (_, { harness }) => void unwrap(await harness.appendCustomEntry("log", bulk()))),
  },
  memos: {
    script: ({ messages }) => (messages.length > 1 ? "Done" : { toolCalls: [call(1)] }),
    tool: tool(async (_, { step }) => {
      for (let number = 1; number <= count; number++) {
        if ((await step(`${number}`, bulk)).length !== bytes) throw new Error("A memo was cut");
        dieAt(number);
      }
    }),
  },
  inbox: {
    script: ({ messages }) =>
      messageText(messages[0]) === "Go" && !messages[1] ? { toolCalls: [call(1)] } : "Done",
    tool: tool(async (_, { step, harness }) => {
      for (let number = 1; number <= count; number++) {
        await step(`${number}`, async () => unwrap(await harness.followUp(bulk())));
        dieAt(number);
      }
    }),
  },
  subagents: withSubagents(oneByOne("helper"), "Done"),
  waitingSubagents: withSubagents(allAtOnce("helper"), { toolCalls: [call(1, "ask")] }),
};

const { script, tool: theTool } = scenarios[values.scenario];
// The scripted port keeps every request, so each gets a port of its own.
const portFor = () =>
  scriptedModels((request) => (request.purpose === "turn" ? script(request) : "Notes"), { check: false });
const models = { ...portFor(), stream: (...args) => portFor().stream(...args) };
const limits = { maxTurns: count + 1, maxHistoryBytes: values.history && Number(values.history) };
const agent = { models, tools: [theTool], limits, retry: { baseDelayMs: 0 } };

const open = { sqlite: sqliteRepo, jsonl: jsonlRepo, postgres: postgresRepo }[values.backend];
const repo = await open(values.store, { durability: "process" });
let result;
if (values.hosted) {
  const host = createHost({ repo, agent: () => agent, scanMs: 50 });
  const receipt = unwrap(await host.send("s", "Go", { id: "go" }));
  const [following, _stalled] = [await host.watch("s"), await host.watch("s")];
  let { snapshot } = following;
  following.start((event) => {
    snapshot = applyEvent(snapshot, event);
  });
  result = await receipt.answer();
  await host.close();
} else {
  const { harness } = await AgentHarness.create({
    ...agent,
    session: await repo.open("s", { create: true }),
  });
  result = unwrap(await harness.prompt({ prompt: "Go", operationId: "go" }));
  if (result.approvals) {
    dieAt(count);
    for (const { invocationId } of result.approvals) unwrap(await harness.approve(invocationId));
    result = unwrap(await harness.resume());
  }
  await harness.close();
}

const stored = { whole: 0, errors: 0 };
for await (const { message, data } of (await repo.open("s", { readOnly: true })).walkEntries()) {
  const [block] = message?.role === "toolResult" ? message.content : [];
  if ((data ?? message?.details?.data ?? block?.data ?? block?.text)?.length === bytes) stored.whole++;
  if (message?.isError) stored.errors++;
}
await repo.close();
console.log(JSON.stringify({ kind: result.error?.message ?? result.kind, ...stored }));
