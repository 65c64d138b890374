import { addresses } from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkFlags,
  checkName,
  checkOptions,
  InvalidInput,
  isJsonObject,
  type JsonValue,
  laneHead,
  MAIN_LANE,
  messageText,
  type Session,
} from "@keelson/session";
import type { AgentHarness } from "../../api/harness.ts";
import { resolveConfig } from "../../config/config.ts";
import type { AgentOptions } from "../../config/options.ts";
import type { Serving, ToolList } from "../../config/tool-context.ts";
import type { Schema } from "../../input/schema.ts";
import { Player, type PlaySettings } from "./player.ts";
import { readRecording } from "./recording.ts";
import { describeEnding, type ReplayReport, summarize } from "./report.ts";
import { RECORDED_PORT } from "./stage.ts";

/** What `replayRun` takes. */
export interface ReplayOptions<
  ToolContext = unknown,
  Tools extends ToolList<ToolContext> = ToolList<ToolContext>,
> {
  /** The session that has the run. It is only read, so a read-only view will do. */
  readonly session: Session;
  /** Defaults to the last run of `main`. */
  readonly runId?: string;
  /** The agent as it is now. */
  readonly agent: AgentOptions<ToolContext> & Serving<Tools>;
  /** Asks the agent's model, in place of giving the recorded responses. */
  readonly live?: boolean;
  /** The names of the tools that really run, a subagent's also as `subagent/tool`. All others get their recorded results. */
  readonly runTools?: readonly string[];
  /** For those tools: the value of each signal that they wait for, or undefined if that wait times out. */
  readonly signals?: Readonly<Record<string, JsonValue | undefined>>;
  /** The run's own output schema, if it had one. It is not stored. */
  readonly output?: Schema;
  /** Called with the replay's harness, and with that of each subagent's run: the place to add hooks. No listener is called. */
  readonly onOpen?: (harness: AgentHarness, sessionId: string) => unknown;
}

/** Plays a stored run again in memory, and reports where it first differs. `keelson/testing` adds the default port. */
export async function replayRun<
  ToolContext = unknown,
  Tools extends ToolList<ToolContext> = ToolList<ToolContext>,
>(options: ReplayOptions<ToolContext, Tools>, context: Context = BACKGROUND_CONTEXT): Promise<ReplayReport> {
  const { session, agent, live = false, runTools = [], signals = {}, output, onOpen } = check(options);
  const { projectors } = resolveConfig(live ? agent : { ...agent, models: RECORDED_PORT });
  const runId = options.runId ?? (await lastRunId(session, context));
  const read = (id: string) => readRecording(session, id, projectors, context);

  const ran = new Set<string>();
  const unchecked = new Set<string>();
  const settings: PlaySettings = {
    sessionId: session.id,
    agent,
    live: false,
    runTools,
    signals,
    ran,
    unchecked,
    onOpen,
    // A subagent gets its recorded responses in either mode, since its parent gets its recorded report.
    async replayChild(id) {
      if (await session.getValue(addresses.result(id), context)) {
        if (live)
          unchecked.add(
            `The prompt and model of the subagent's run ${id}, which got its recorded responses.`,
          );
        const child = new Player(await read(id), settings, context);
        await child.play();
        return child.referee.difference;
      }
      if (await session.getValue(addresses.admission(id), context))
        unchecked.add(`The subagent's run ${id}, because it has not ended.`);
      return undefined;
    },
  };
  const recording = await read(runId);
  const player = new Player(recording, { ...settings, live, output }, context);
  const { kind, finalMessage, usage } = await player.play();
  const { difference, turns, calls } = player.referee;
  if (!difference && kind !== "failed" && recording.result.kind !== "completed") {
    const { kind, error } = recording.result;
    const ending = error ? `failed with ${error.code}` : describeEnding({ kind });
    unchecked.add(`What would have come next, because the run ${ending} there.`);
  }
  return summarize({
    sessionId: session.id,
    runId,
    difference,
    turns,
    calls,
    answer: kind === "completed" && finalMessage ? messageText(finalMessage) : undefined,
    usage: live ? usage : undefined,
    ran: [...ran],
    unchecked: [...unchecked],
  });
}

function check(options: ReplayOptions): ReplayOptions {
  const names = ["session", "runId", "agent", "live", "runTools", "signals", "output", "onOpen"] as const;
  checkFlags(checkOptions(options, "replayRun", names), "live");
  const { session, runId, agent, runTools = [], signals = {}, onOpen } = options;
  if (typeof session?.walkBranch !== "function")
    throw new InvalidInput("replayRun needs a `session`. Await repo.open(id, { readOnly: true }) for one.");
  if (typeof agent !== "object" || agent === null)
    throw new InvalidInput("replayRun needs an `agent`. Pass the options that you give a harness.");
  if (!Array.isArray(runTools)) throw new InvalidInput("runTools is not an array. Pass the names of tools.");
  if (!isJsonObject(signals))
    throw new InvalidInput("signals is not an object. Pass each value under its name.");
  if (onOpen !== undefined && typeof onOpen !== "function")
    throw new InvalidInput("onOpen is not a function. Pass one, or leave it out.");
  if (runId !== undefined) checkName(runId, "runId");
  return options;
}

async function lastRunId(session: Session, context: Context): Promise<string> {
  const id = (await session.getValue(laneHead(MAIN_LANE), context))?.lastOperationId;
  if (id !== undefined) return id;
  throw new InvalidInput(`No run has ended on main in session ${JSON.stringify(session.id)}. Name a run.`);
}
