// A stand-in is a harness for a session that must not be run now. It has none of the application's code and reads
// only the end of the history, so whatever made the session kill a process cannot do so through it. It can queue,
// decide and wind down. It begins no run that goes on, which would keep the stand-in's settings: a message for an idle lane
// stays queued under a mark, until a real harness calls `startSent`.
import { addresses, cancelOperation, startMarkedRun } from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, type Context, type Session } from "@keelson/session";
import { commit } from "../commit/committer.ts";
import type { Shared } from "../commit/live-lane.ts";
import { type AgentOptions, HOSTING } from "../config/options.ts";
import type { AbortTarget } from "./abort.ts";
import { acquireLane, attached } from "./attach.ts";
import { AgentHarness } from "./harness.ts";

/** For a harness that only decides or winds down. With no model or tool to find, nothing can start. */
export const NO_AGENT: AgentOptions = {
  model: { provider: "none", id: "none", api: "none", contextWindow: 1, maxTokens: 1 },
  models: {
    find: () => undefined,
    stream: () => Promise.reject(new Error("This command has no model. Resume the run with its agent.")),
  },
};

/** Attaches a stand-in, which owns the session from here on. */
export async function standIn(
  session: Session,
  settings: Pick<AgentOptions, "clock" | "outbox"> = {},
): Promise<AgentHarness> {
  const options = { ...NO_AGENT, ...settings, session, [HOSTING]: "stand-in" };
  return (await AgentHarness.create(options)).harness;
}

/** Whether `standIn` made this harness. */
export function isStandIn({ session }: AgentHarness): boolean {
  return attached.get(session)?.config.hosting === "stand-in";
}

/**
 * Begins the run of the messages that a stand-in has queued on an idle lane, if there are any. It drives nothing. A
 * stand-in must not leave a run that can go on, so it aborts that in the same commit.
 */
export async function startSent(harness: AgentHarness, name: string): Promise<void> {
  const { session } = harness;
  if (!(await session.getValue(addresses.sent(name)))) return;
  const lane = await acquireLane(attached.get(session) as Shared, name, {}, BACKGROUND_CONTEXT);
  await commit(lane, BACKGROUND_CONTEXT, (tx) => {
    startMarkedRun(tx);
    if (tx.state.operation && isStandIn(harness)) cancelOperation(tx);
  });
}

/** Whether an abort names a run that a stand-in has left for later, which has to begin before it can be stopped. */
export async function namesLeftRun(
  { session }: AgentHarness,
  name: string,
  { operationId, ifActor }: AbortTarget,
  context: Context,
): Promise<boolean> {
  if (operationId === undefined || ifActor !== undefined) return false;
  return operationId === (await session.getValue(addresses.sent(name), context));
}
