import { defineTool, type SubagentOptions, subagent, type Tool, type ToolInvocation } from "@keelson/runtime";
import { errorMessage, type JsonObject, messageText } from "@keelson/session";
import { checkToolStart } from "../checks/calls.ts";
import type { ToolEnd } from "../checks/witness.ts";
import type { Invocation, Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { Injected, never } from "../world/world.ts";
import { marksIn, newMark } from "./marks.ts";
import { playWaits } from "./tool-waits.ts";

const MOST_RUNS_WITHOUT_PROGRESS = 4;

const FILE = [{ type: "file", data: "AAAA", mimeType: "text/plain", filename: "a.txt" }] as const;

/** Results that a provider would refuse as they are. */
const ODD_RESULTS = [
  " \n",
  [
    { type: "text", text: "" },
    { type: "image", data: "AAAA", mimeType: "image/png" },
  ],
  [{ type: "image", data: "", mimeType: "image/png" }],
  FILE,
] as const;

type Declared = Omit<Tool, "execute">;

/** The tools of one process. `fickle` is declared safe in some registries and not in others. */
export function makeTools(run: Run, owner: Process) {
  const { world } = run;
  const make = (name: string, options: Partial<Declared> = {}): Tool => {
    const tool = { name, description: name, parameters: { type: "object" }, ...options };
    return {
      ...tool,
      execute: (args, call) =>
        witnessed(run, owner, call, execute(run, owner, tool, args as JsonObject, call)),
    };
  };
  const once = make("once");
  const again = make("again", { replay: "safe" });
  const gated = make("gated", { approval: true, approvalTimeoutMs: world.pick([undefined, 150]) });
  const waiter = make("waiter", { replay: "safe", interruptible: world.chance(0.3) });
  const ask = defineTool({
    name: "ask",
    description: "ask",
    parameters: { type: "object" },
    external: true,
    approval: world.chance(0.2),
    timeoutMs: world.pick([undefined, 150]),
    interruptible: world.chance(0.3),
  });
  const waiting = [waiter, ask].filter(({ name }) => world.intensity(`tool ${name}`) > 0);
  const child = (name: string, tools: Tool[], options?: Partial<SubagentOptions>) =>
    subagent({ name, description: name, systemPrompt: name, tools: [...tools, ...waiting], ...options });
  const tools: Tool[] = [
    once,
    again,
    gated,
    make("serial", { executionMode: "sequential" }),
    make("timed", { timeoutMs: 60 }),
    make("fickle", { replay: world.pick(["safe", "never"]) }),
  ].filter(({ name }) => name === "once" || world.intensity(`tool ${name}`) > 0);
  tools.push(...waiting);
  const nested = world.intensity("subagents") > 1 ? [child("grandchild", [once, gated])] : [];
  const own = [once, again, gated, ...nested];
  const timeoutMs = world.pick([undefined, undefined, 200]);
  if (timeoutMs) run.witness.timeouts.add(timeoutMs);
  if (world.intensity("subagents") > 0) tools.push(child("child", own, { timeoutMs }));
  if (world.intensity("background subagents") > 0)
    tools.push(child("background_child", own, { background: true, maxConcurrent: 2, timeoutMs }));
  return tools;
}

/** Notes what a tool returns or throws. */
async function witnessed(run: Run, owner: Process, call: ToolInvocation, work: ReturnType<typeof execute>) {
  const note = (end: Omit<ToolEnd, "owner" | "wasLate">) => {
    run.witness.endsOf(call.invocationId).push({ ...end, owner, wasLate: call.signal.aborted });
    awaitCheck(run, end.text);
  };
  try {
    const result = await work;
    const { content = "count", isError = false, terminate: terminates } = result;
    note({ text: messageText({ content }), isError, terminates, hasFile: content === FILE });
    return result;
  } catch (error) {
    note({ text: errorMessage(error), isError: true });
    throw error;
  }
}

function awaitCheck({ witness }: Run, text: string) {
  if (witness.hooks.has("after_tool")) for (const mark of marksIn(text)) witness.unchecked.add(mark);
  return text;
}

async function execute(run: Run, owner: Process, tool: Declared, args: JsonObject, call: ToolInvocation) {
  if (owner.dead) return never();
  const { world } = run;
  const invocation = noteStart(run, owner, tool, args, call);
  invocation.poisonous ??= tool.name === "again" && world.fault("tool always kills its process", 0.02);
  if (invocation.poisonous) {
    // A host cannot tell whose tool it was, so it replays the call until it sets the session aside.
    if (!run.hosted)
      world.check("replays are bounded", invocation.runs <= MOST_RUNS_WITHOUT_PROGRESS, call.invocationId);
    return owner.crash();
  }
  if (world.fault("crash in a tool", 0.05)) world.after(world.between(0, 10), () => owner.crash(), owner);
  if (world.chance(0.3))
    call.update(awaitCheck(run, `Working ${newMark(world, "out")}`), { checkpoint: world.chance(0.5) });
  if (world.chance(0.1)) await call.recordUsage({ input: 3 });
  for (const name of tool.replay === "safe" && world.chance(0.6) ? ["first", "second"] : []) {
    await call.step(name, () => {
      world.check(
        "a finished step is not run again",
        owner.stale || !invocation.steps.has(name),
        call.invocationId,
      );
      return owner.sleep(world.between(0, 15));
    });
    invocation.steps.add(name);
  }
  if (tool.name === "waiter") await playWaits(run, owner, invocation, Number(args.serial), call);

  if (world.fault("tool hangs", 0.08)) {
    await owner.sleep(4000, call.signal);
    call.signal.throwIfAborted();
  } else if (world.fault("tool hangs and ignores its signal", 0.08)) {
    await (tool.timeoutMs ? never() : owner.sleep(1000));
  } else if (world.chance(0.7)) {
    await owner.sleep(world.between(0, 70));
  }
  // Only its signal can tell a tool that its session has gone on without it.
  if (owner.stale) await owner.sleep(4000, call.signal);
  if (world.fault("tool writes after its end", 0.05)) {
    const late = () => {
      call.update("Late", { checkpoint: true });
      void call.setMemo("late", 1);
    };
    world.after(world.between(0, 5), late, owner);
  }
  if (world.fault("tool throws", 0.08)) throw new Injected(`The tool threw. ${newMark(world, "out")}`);
  if (world.fault("tool returns what JSON cannot hold", 0.02)) return { count: 1n };
  const mark = newMark(world, "out");
  // A long result has its mark at both ends, since a model may be shown only those.
  const long = (filler: string) => mark + filler.repeat(500) + mark;
  const texts = [
    mark,
    mark + newMark(world, "secret"),
    "",
    long(" much"),
    long(" much"),
    long("多"),
  ] as const;
  const content = world.chance(0.85) ? world.pick(texts) : world.pick(ODD_RESULTS);
  return { content, isError: world.chance(0.1), terminate: world.chance(0.05) };
}

function noteStart(run: Run, owner: Process, tool: Declared, args: JsonObject, call: ToolInvocation) {
  const { world, disk, invocations, invocationIds } = run;
  const { invocationId } = call;
  const what = `${tool.name} ${invocationId}`;
  world.story?.tell(`tool ${what} starts`);
  world.check("a tool's intent is synced first", disk.isDurable(`intent/${invocationId}`), what);
  // One that has lost its session since its sync starts late, and what is stored has gone on.
  if (!owner.stale) checkToolStart(run, owner, tool, args, call);

  // The model numbers its calls, so one that comes back under another id is seen too.
  const sameId = (invocationIds.get(args.serial) ?? invocationId) === invocationId;
  invocationIds.set(args.serial, invocationId);
  const earlier = invocations.get(invocationId);
  const mayRun = !earlier || (earlier.replay === "safe" && tool.replay === "safe");
  world.check("a never tool runs at most once", mayRun && sameId, what);
  if (earlier && tool.name !== "waiter") world.count("recoveries", "tool replayed");
  const invocation: Invocation = earlier ?? {
    replay: tool.replay,
    runs: 0,
    steps: new Set(),
    waits: new Map(),
    edit: args.edit,
  };
  invocation.runs++;
  invocations.set(invocationId, invocation);
  return invocation;
}
