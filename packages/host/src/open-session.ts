import { addresses } from "@keelson/core";
import { AgentHarness, HOSTING, standIn, startSent, systemClock } from "@keelson/runtime";
import { type Session, SessionNotFound } from "@keelson/session";
import type { Semaphore } from "async-mutex";
import { Attendance, NotNow } from "./attendance.ts";
import type { HostOptions } from "./options.ts";
import { type Pause, SessionDriver, type SessionDriverOptions } from "./session-driver.ts";
import { namesUnder } from "./set-aside.ts";
import type { StoreFollower } from "./store-follower.ts";
import type { Suspects } from "./suspects.ts";

/** With this many sessions claimed for a slow `agent`, the next that only has a caller lets go while it waits. */
const CLAIMS_AT_ONCE = 64;

/** What the sessions of one host, or of one worker in a cluster, are opened with. */
export interface OpenSettings extends Pick<HostOptions, "agent" | "onOpen" | "onResult" | "clock"> {
  readonly follower: StoreFollower;
  readonly suspects: Suspects;
  /** Bounds how many sessions are being opened at once. */
  readonly opens?: Semaphore;
  report(error: unknown, sessionId: string): void;
}

/** How one session is opened. */
export interface Opening extends Pick<SessionDriverOptions, "previous" | "onWork" | "onFault"> {
  /** Opens the session for writing. */
  claim(create: boolean): Promise<Session>;
  /** Makes the session if it does not exist, once `agent` has answered. So one that throws leaves no session. */
  readonly create: boolean;
  /** It has commands that a process may have died of. It is then made and counted before `agent` is asked. */
  readonly stranded?: boolean | undefined;
}

/** The driver of a session that `openSession` has opened. */
export class OpenSession extends SessionDriver {
  readonly #attendance: Attendance;
  readonly #follower: StoreFollower;

  constructor(
    harness: AgentHarness,
    options: SessionDriverOptions,
    attendance: Attendance,
    follower: StoreFollower,
  ) {
    super(harness, options);
    this.#attendance = attendance;
    this.#follower = follower;
  }

  override async drive(): Promise<Pause> {
    const pause = await super.drive();
    await this.#attendance.end();
    return pause;
  }

  /** Closes the session. What is still running is signalled, and recovered at the next opening. */
  async close(missing?: Pause["missing"]): Promise<void> {
    // A session that cannot commit has faulted, and that has been reported.
    await this.#attendance.end().catch(() => {});
    await this.#follower.release(this.harness, missing);
  }
}

/**
 * Gives a session its harness and its driver, and shows it to its followers. It claims the session first, so none of
 * the application's code runs for one that another process holds, or before a death in that code would be counted.
 * @throws SessionSetAside or NotNow, with the session closed again. `withStandIn` takes its commands.
 */
export async function openSession(
  id: string,
  settings: OpenSettings,
  opening: Opening,
): Promise<OpenSession> {
  const { agent, onOpen, onResult, clock, opens, follower, suspects, report } = settings;
  const { claim, create, stranded = false, ...driving } = opening;
  // What is claimed is attached before more is claimed.
  const limited = <T>(priority: number, job: () => Promise<T>) =>
    opens?.runExclusive(job, 1, priority) ?? job();
  const onError = (error: unknown) => report(error, id);
  let attendance: Attendance | undefined;

  const attend = async (creates: boolean) => {
    const session = await claim(creates);
    const begun = new Attendance(session, { ...settings, clock: clock ?? systemClock });
    suspects.opening.add(begun);
    try {
      await begun.begin(stranded);
    } catch (error) {
      suspects.opening.delete(begun);
      // The first error is the one that explains.
      await session.close().catch(() => {});
      throw error;
    }
    return begun;
  };

  try {
    attendance = await suspects
      .expect(limited(0, () => attend(create && stranded)))
      .catch((error: unknown) => {
        if (create && error instanceof SessionNotFound) return undefined;
        throw error;
      });
    if (attendance && (await attendance.hasOnlyResults())) {
      const harness = await standIn(attendance.session, { clock, outbox: !!onResult });
      await new SessionDriver(harness, { clock, onResult: attendance.onResult, onError }).drive();
      throw new NotNow();
    }
    if (opens && attendance && !attendance.isCounted && suspects.opening.size > CLAIMS_AT_ONCE) {
      await attendance.close();
      attendance = undefined;
    }
    const options = {
      clock,
      ...(await agent(id)),
      drive: "automatic",
      outbox: !!onResult,
      [HOSTING]: "agent",
    } as const;
    const [attended, { harness }] = await limited(1, async () => {
      attendance ??= await attend(create);
      return [attendance, await AgentHarness.create({ ...options, session: attendance.session })] as const;
    });
    // A stand-in's mark has a due row, so a session that holds one is counted.
    const marked = attended.isCounted ? await namesUnder(harness.session, addresses.sent("")) : [];
    await onOpen?.(harness, id);
    await attended.follow(harness);
    for (const lane of marked) await startSent(harness, lane);
    const driverOptions = { ...driving, clock: clock ?? options.clock, onResult: attended.onResult, onError };
    const driver = new OpenSession(harness, driverOptions, attended, follower);
    await follower.attach(harness);
    suspects.opening.delete(attended);
    return driver;
  } catch (error) {
    await attendance?.close().catch(() => {});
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
