import { AgentHarness, type Clock, systemClock } from "@keelson/runtime";
import type { Session } from "@keelson/session";
import type { Semaphore } from "async-mutex";
import type { HostOptions } from "./options.ts";
import { missingAt, type Pause, SessionDriver } from "./session-driver.ts";
import type { StoreFollower } from "./store-follower.ts";

/** What the runners of one host, or of one worker in a cluster, share. */
export interface RunnerSettings extends Pick<HostOptions, "agent" | "onOpen" | "onResult" | "clock"> {
  readonly follower: StoreFollower;
  /** Bounds how many sessions are being opened at once. */
  readonly opens?: Semaphore;
  report(error: unknown, sessionId: string): void;
}

/** The one who decides when a session runs, and when it is closed. */
export interface RunnerOwner {
  /** Opens the session for writing. */
  claim(): Promise<Session>;
  /** Where the session last paused. */
  readonly previous: Pause | undefined;
  /** There may be work, for which `drive` must be running. */
  onWork(): void;
  /** An operation has ended, and the followers in this process have been told. */
  onEnd?(): void;
  /** The harness has stopped. Close the runner, and open the session again later. */
  onFault(error: unknown, runner: SessionRunner): void;
}

/** One opening of a session, on a host or on a cluster's worker: its harness, driven and shown to its followers. */
export class SessionRunner extends SessionDriver {
  readonly harness: AgentHarness;
  /** The clock that its pauses go by. */
  readonly clock: Clock;
  readonly #follower: StoreFollower;

  /** Asks for the agent first, so that one which throws leaves no session and holds no lock. */
  static async open(id: string, settings: RunnerSettings, owner: RunnerOwner): Promise<SessionRunner> {
    const { agent, onOpen, onResult, clock, opens, follower } = settings;
    const options = { clock, ...(await agent(id)), drive: "automatic", outbox: !!onResult } as const;
    const attach = async () => {
      const session = await owner.claim();
      return orClose(session, async () => (await AgentHarness.create({ ...options, session })).harness);
    };
    const harness = await (opens ? opens.runExclusive(attach) : attach());
    const runner = await orClose(harness, async () => {
      await onOpen?.(harness, id);
      return new SessionRunner(harness, clock ?? options.clock ?? systemClock, settings, owner);
    });
    await follower.attach(harness);
    return runner;
  }

  private constructor(harness: AgentHarness, clock: Clock, settings: RunnerSettings, owner: RunnerOwner) {
    const { id } = harness.session;
    const { onResult, report, follower } = settings;
    const { previous, onWork, onEnd, onFault } = owner;
    super(harness, { clock, onResult, previous, onWork, onError: (error) => report(error, id) });
    this.harness = harness;
    this.clock = clock;
    this.#follower = follower;
    for (const type of ["run_end", "compaction_end"] as const) {
      harness.events.on(type, ({ result }) => {
        if (!result) return;
        follower.ended(id);
        onEnd?.();
      });
    }
    // The event has only the text. Any call to a faulted harness gives the error itself.
    harness.events.on("fault", () => void harness.inspectExecution().catch((error) => onFault(error, this)));
  }

  /** Starts no new effect, waits for the running ones, and delivers the results of the runs that ended meanwhile. */
  async drain(timeoutMs: number): Promise<void> {
    await this.harness.drain({ timeoutMs });
    await this.drive();
  }

  /** Lets the session go. What is still running is signalled, and recovered by the next runner. */
  close(pause: Pause | undefined): Promise<void> {
    return this.#follower.release(this.harness, missingAt(pause));
  }
}

async function orClose<T>(held: { close(): Promise<void> }, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    // The first error is the one that explains.
    await held.close().catch(() => {});
    throw error;
  }
}
