// The harness that a replay runs on.
//
// Why nothing real is touched: its session is a copy in a new store in memory, which shares nothing with the source. Its
// tools, at any depth, are copies that lack the application's `execute` and `toResult`, so the player alone can reach
// those. Its port, unless it is live, has no connection to the application's. Whatever a setter brings in later, from
// `onOpen` or from a tool that runs, is confined in the same way. Its `events` tell the application nothing.

import type { Models } from "@keelson/core/internal";
import { type AssistantMessage, type Context, laneHead, lanePins, memoryRepo, write } from "@keelson/session";
import { attached } from "../../api/attach.ts";
import { AgentHarness } from "../../api/harness.ts";
import { systemClock } from "../../clock.ts";
import type { Shared } from "../../commit/live-lane.ts";
import type { AgentOptions } from "../../config/options.ts";
import type { HookHandler, HookName } from "../../hooks.ts";
import { cannotExecute, type Tool, type ToolInvocation } from "../../tool.ts";
import type { Recording } from "./recording.ts";

/** What stands in for the world. */
export interface Prompter {
  /** The recorded response to the request that is being made. Without it, the agent's own port is asked. */
  readonly respond?: () => AssistantMessage;
  /** Takes every call, with the application's tool. */
  execute(tool: Tool, args: unknown, call: ToolInvocation): unknown;
  /** Whether this call's result is new, and not from the recording. */
  hasRun(invocationId: string): boolean;
}

/** A recorded response has fitted its model and been paid for, so no window or price is to stop it now. */
const BOUNDLESS = {
  api: "replay",
  contextWindow: Number.MAX_SAFE_INTEGER,
  maxTokens: 1_000_000,
  cost: { input: 0, output: 0, known: true },
  takesFiles: true,
};

/** A port that has every model, and none to ask. */
export const RECORDED_PORT: Models = {
  defaultModel: { ...BOUNDLESS, provider: "replay", id: "recording" },
  find: ({ provider, modelId }) => ({ ...BOUNDLESS, provider, id: modelId }),
  stream: () => Promise.reject(new Error("The recording has no response to this request.")),
};

/** Nobody wants a replay to wait out an outage. */
const LIVE_ATTEMPTS = 5;

/** A manual harness whose lane stands where the run's did before its first turn. */
export async function openStage(
  sessionId: string,
  { result, pins, history }: Recording,
  agent: AgentOptions,
  prompter: Prompter,
  context: Context,
): Promise<Shared> {
  const session = await memoryRepo().create({ id: sessionId }, context);
  const writes = [
    ...history.map(({ seq: _, ...entry }, at) =>
      write.entry(at === 0 ? { ...entry, parentId: null } : entry),
    ),
    write.set(laneHead(result.lane), { tipId: history.at(-1)?.id ?? null }),
    write.set(lanePins(result.lane), { profile: pins.profile }),
  ];
  await session.mutate((commit) => commit(writes, context));
  const made = new Map<Tool, Tool>();
  const confine = (options: AgentOptions) => confined(options, prompter, made);
  const { harness } = await AgentHarness.create({ ...confine(agent), session }, context);
  // A commit goes on through the steps that need no effect. These end it, so the drive parks at each checkpoint and request.
  harness.events.on("turn_end", () => {});
  harness.hooks.on("before_request", () => {});
  // The application's listeners would tell a manager of the approval again, and a customer of the answer.
  harness.events.on = () => () => {};
  muteRecordedHooks(harness, prompter);
  return Object.assign(attached.get(session) as Shared, { confine, isMeasured: false });
}

function confined(agent: AgentOptions, prompter: Prompter, made: Map<Tool, Tool>): AgentOptions {
  const { respond } = prompter;
  return {
    ...agent,
    tools: standIns(agent.tools, prompter, made),
    drive: "manual",
    outbox: false,
    quotas: undefined,
    // A clock of its own keeps what it learns of a provider's health from the process's other runs.
    clock: { ...systemClock },
    streamOptions: { ...agent.streamOptions, deferred: undefined },
    retry: {
      ...agent.retry,
      maxAttempts: agent.retry?.maxAttempts ?? LIVE_ATTEMPTS,
      giveUpAfterMs: undefined,
    },
    ...(respond && {
      models: { ...RECORDED_PORT, stream: async () => ({ message: respond() }) },
      compaction: { ...agent.compaction, enabled: false },
    }),
  };
}

/** @param made One tool may be listed in several places, or within itself, and must stay one. */
function standIns(
  tools: readonly Tool[] | undefined,
  prompter: Prompter,
  made: Map<Tool, Tool>,
): Tool[] | undefined {
  return tools?.map((tool) => {
    const known = made.get(tool);
    if (known) return known;
    const { name, description, parameters, external } = tool;
    const standIn: Tool = {
      name,
      description,
      parameters,
      external,
      replay: tool.replay,
      approval: tool.approval,
      executionMode: tool.executionMode,
      portOptions: tool.portOptions,
      timeoutMs: external || tool.profile ? undefined : tool.timeoutMs,
      execute: external ? cannotExecute : (args, call) => prompter.execute(tool, args, call),
    };
    made.set(tool, standIn).set(standIn, standIn);
    return Object.assign(standIn, {
      profile: tool.profile && { ...tool.profile, tools: standIns(tool.profile.tools, prompter, made) },
      companions: standIns(tool.companions, prompter, made),
    });
  });
}

/** The recording holds what some hooks added or changed. Asked again, they would do so a second time. */
function muteRecordedHooks({ hooks }: AgentHarness, prompter: Prompter): void {
  const isRecorded = (name: HookName, event: object) =>
    name === "after_tool"
      ? !prompter.hasRun(Reflect.get(event, "invocationId"))
      : name === "before_run" ||
        name === "before_run_end" ||
        (name === "after_response" && !!prompter.respond);
  const { on } = hooks;
  hooks.on = <Name extends HookName>(name: Name, handler: HookHandler<Name>) =>
    on(name, (event, context) => (isRecorded(name, event) ? undefined : handler(event, context)));
}
