import { type Context, MAIN_LANE, type PendingApproval, type Session, type Wait } from "keelson";
import type { ToolBatch } from "keelson/core";
import { approvalsOf, type LaneStanding, readLanes } from "keelson/read";
import { withholdFromWaits } from "../withhold.ts";
import type { AnswerWriter } from "./answer-writer.ts";

/** A run that is waiting: for a person, a signal, a result, a time or a quota. */
export interface Pause {
  readonly tipId: string | null;
  /** Undefined if the run's own request waits for a quota. */
  readonly batch: ToolBatch | undefined;
  readonly lanes: readonly LaneStanding[];
  /** Its subagents' are among them. */
  readonly waits: readonly Wait[];
  readonly approvals: readonly PendingApproval[];
}

/** The main lane's pause, if this run is at one. */
export async function readPause(
  session: Session,
  runId: string,
  context: Context,
): Promise<Pause | undefined> {
  const lanes = await readLanes(session, Date.now(), context);
  const main = lanes.find(({ name }) => name === MAIN_LANE);
  if (main?.status !== "waiting" || main.operation?.meta.id !== runId) return undefined;
  const { state } = main.operation;
  const batch = state.at === "tools" ? state.batch : undefined;
  const waits = main.waits.filter(({ kind }) => kind !== "child");
  return { tipId: main.tipId, batch, lanes, waits, approvals: approvalsOf([main]) };
}

/** Whether a pause may well be over by a time, with nothing done by the person in the chat. */
export function mayEndBy({ waits }: Pause, time: number): boolean {
  if (waits.some((wait) => wait.kind === "approval" || (wait.kind === "external" && wait.client)))
    return false;
  return waits.some((wait) => (wait.kind !== "sleep" && wait.kind !== "quota") || wait.until <= time);
}

/** Says what a run waits for, unless its parts already ask for approval. */
export function showWaits(writer: AnswerWriter, { batch, waits, approvals }: Pause): void {
  if (!batch) writer.step();
  if (approvals.length === 0)
    writer.write({ type: "data-waiting", data: { waits: withholdFromWaits(waits) } });
}
