import { addresses, namesUnder } from "@keelson/core/internal";
import { AgentHarness, HOSTING, standIn, startSent, systemClock } from "@keelson/runtime";
import { MAIN_LANE, Repo, Session, SessionNotFound } from "@keelson/session";
import type { Semaphore } from "async-mutex";
import { ExitCounter } from "./exits/counter.ts";
import { NotNow, type Suspects } from "./exits/suspects.ts";
import type { HostOptions } from "./options.ts";
import { type Pause, SessionDriver, type SessionDriverOptions } from "./session-driver.ts";
import type { StoreFollower } from "./store-follower.ts";

/** What the sessions of one host, or of one worker in a cluster, are opened with. */
export interface OpenSettings
  extends Pick<HostOptions, "repo" | "agent" | "onOpen" | "onResult" | "onWait" | "clock"> {
  readonly follower: StoreFollower;
  readonly suspects: Suspects;
  /** Bounds how many sessions are being claimed or loaded at once. */
  readonly opens?: Semaphore;
  report(error: unknown, sessionId: string): void;
}

/** How one session is opened. */
export interface Opening extends Pick<SessionDriverOptions, "previous" | "onWork" | "onFault"> {
  /** Opens the session for writing. */
  claim(create: boolean): Promise<Session>;
  /** Makes the session if it does not exist. If `agent` then throws, it is taken away again. */
  readonly create: boolean;
  /** Gives up on an `agent` or `onOpen` that hangs. */
  readonly signal: AbortSignal;
}

/** The driver of a session that `openSession` has opened. */
export interface OpenSession extends SessionDriver {
  /** Says that it has paused and that no call is under way, which clears its count of unclean exits. */
  paused(): void;
  /** Closes the session. What is still running is signalled, and recovered at the next opening. */
  close(missing?: Pause["missing"]): Promise<void>;
}

/**
 * Gives a session its harness and its driver, and shows it to its followers. It claims the session first, so none of
 * the application's code runs for one that another process holds, or before a death in that code would be counted.
 * @throws SessionSetAside or NotNow, with the session closed again. `withStandIn` takes its commands.
 */
export async function openSession(
  id: string,
  settings: OpenSettings,
  { claim, create, signal, ...driving }: Opening,
): Promise<OpenSession> {
  const { repo, agent, onOpen, clock, opens, follower, suspects, report } = settings;
  // What is claimed is loaded before more is claimed.
  const limited = <T>(priority: number, job: () => Promise<T>) =>
    opens?.runExclusive(job, 1, priority) ?? job();
  const onError = (error: unknown) => report(error, id);
  const outbox = !!settings.onResult;
  let isBlank = false;
  const claimOrMake = () =>
    claim(false).catch(async (error: unknown) => {
      if (!create || !(error instanceof SessionNotFound)) throw error;
      const made = await claim(true);
      isBlank = made.lastSeq === 0;
      return made;
    });

  const session = await limited(0, claimOrMake).catch((error: unknown) => {
    suspects.leave(id);
    throw error;
  });
  const counter = new ExitCounter(session, { ...settings, clock: clock ?? systemClock });
  try {
    const { aborted } = await counter.begin();
    const { handlers } = counter;
    if (aborted && !(await hasRuns(session))) {
      // An abort must be the end of it, even if `agent` or the history is what kills.
      const harness = await standIn(session, { clock, outbox });
      await new SessionDriver(harness, { ...handlers, clock, onError }).drive();
      throw new NotNow();
    }
    const given = { clock, ...(await unlessAborted(signal, () => agent(id))) };
    isBlank = false;
    const options = { ...given, session, outbox, drive: "automatic", [HOSTING]: "agent" } as const;
    const [{ harness }, marked] = await limited(1, () =>
      Promise.all([AgentHarness.create(options), namesUnder(session, addresses.sent(""))]),
    );
    // A write that is not the harness's own can fail too. To ask for a lane is to sync, by which the harness finds out.
    Session.onFailure(session, () => queueMicrotask(() => void harness.lane(MAIN_LANE).catch(() => {})));
    await unlessAborted(signal, () => onOpen?.(harness, id));
    await counter.follow(harness);
    for (const lane of marked) await startSent(harness, lane);
    const driver = new SessionDriver(harness, {
      ...driving,
      ...handlers,
      clock: clock ?? given.clock,
      onError,
    });
    await follower.attach(harness);
    return Object.assign(driver, {
      paused: () => void counter.paused(),
      close: (missing?: Pause["missing"]) => counter.end().then(() => follower.release(harness, missing)),
    });
  } catch (error) {
    await counter.end();
    // The first error is the one that explains.
    await session.close().catch(() => {});
    if (isBlank) await Repo.discard(repo, id, session.lastSeq).catch(() => {});
    if (!(error instanceof NotNow && error.turn)) suspects.leave(id);
    throw error;
  }
}

/** Lends `work` a stand-in, with which `dispatch` applies commands to a session that cannot be opened now. */
export async function withStandIn<T>(
  session: Session,
  { clock, onResult, follower }: OpenSettings,
  work: (harness: AgentHarness) => Promise<T>,
): Promise<T> {
  try {
    return await work(await standIn(session, { clock, outbox: !!onResult }));
  } finally {
    await session.close();
    follower.ended(session.id);
  }
}

/** Whether any lane has an open operation, or messages whose run is still to begin. */
async function hasRuns(session: Session): Promise<boolean> {
  const marks = [addresses.pending(""), addresses.sent("")].map((mark) => session.scanValues(mark));
  return (await Promise.all(marks)).flat().length > 0;
}

function unlessAborted<T>(signal: AbortSignal, work: () => T | Promise<T>): Promise<T> {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    Promise.resolve(work()).then(resolve, reject);
  });
}
