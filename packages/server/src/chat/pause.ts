import { type Context, MAIN_LANE, type Session, type Wait } from "keelson";
import { type LaneStanding, readLanes } from "keelson/read";
import { withholdFromWaits } from "../withhold.ts";

/** A run that stands still: for a person, a signal, a result, a time, a quota or the end of an outage. */
export interface Pause {
  readonly tipId: string | null;
  readonly lanes: readonly LaneStanding[];
  /** Its subagents' are among them. */
  readonly waits: readonly Wait[];
}

/** What a run waits for, if it stands still. An ordinary retry is over in seconds, and does not count. */
export function standstillOf(run: { readonly status: string; readonly waits: readonly Wait[] }) {
  const standsStill = run.status === "waiting" || (run.status === "resumable" && run.waits.some(isOutage));
  return standsStill ? withholdFromWaits(run.waits.filter(({ kind }) => kind !== "child")) : undefined;
}

/** The main lane's pause, if this run is at one. */
export async function readPause(
  session: Session,
  runId: string,
  context: Context,
): Promise<Pause | undefined> {
  const lanes = await readLanes(session, Date.now(), context);
  const main = lanes.find(({ name }) => name === MAIN_LANE);
  const waits = main?.operation?.meta.id === runId ? standstillOf(main) : undefined;
  return main && waits && { tipId: main.tipId, lanes, waits };
}

/** For a page that will not hear of the next attempt by itself. */
export function outageNotice({ waits }: Pause): string | undefined {
  const until = waits.find(isOutage)?.until;
  if (until === undefined) return undefined;
  return `The model's provider is down or busy. The run is waiting, and tries again at ${new Date(until).toISOString()}.`;
}

/** For such a page, why its message gets no answer yet. */
export function queuedNotice(pause: Pause): string {
  const outage = outageNotice(pause);
  if (outage) return `The message is queued. ${outage}`;
  if (pause.waits.some(({ kind }) => kind === "approval"))
    return "The message is queued behind a tool call that waits for approval. Approve or deny that.";
  const what = pause.waits.some((wait) => "invocationId" in wait) ? "tool call" : "run";
  return `The message is queued behind a ${what} that is waiting. It is answered once that has ended.`;
}

function isOutage(wait: Wait): boolean {
  return wait.kind === "retry" && wait.giveUpAt !== undefined;
}
