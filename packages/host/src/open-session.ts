import { AgentHarness } from "@keelson/runtime";
import type { Session } from "@keelson/session";
import type { Semaphore } from "async-mutex";
import type { HostOptions } from "./options.ts";
import { SessionDriver, type SessionDriverOptions } from "./session-driver.ts";
import type { StoreFollower } from "./store-follower.ts";

/** What the sessions of one host, or of one worker in a cluster, are opened with. */
export interface OpenSettings extends Pick<HostOptions, "agent" | "onOpen" | "onResult" | "clock"> {
  readonly follower: StoreFollower;
  /** Bounds how many sessions are being opened at once. */
  readonly opens?: Semaphore;
  report(error: unknown, sessionId: string): void;
}

/**
 * Gives a session its harness and its driver, and shows it to its followers. `follower.release` closes it.
 * It asks for the agent first, so that one which throws leaves no session and holds no lock.
 * @param claim Opens the session for writing.
 */
export async function openSession(
  id: string,
  { agent, onOpen, onResult, clock, opens, follower, report }: OpenSettings,
  claim: () => Promise<Session>,
  driving: Pick<SessionDriverOptions, "previous" | "onWork" | "onFault">,
): Promise<SessionDriver> {
  const options = { clock, ...(await agent(id)), drive: "automatic", outbox: !!onResult } as const;
  const attach = async () => {
    const session = await claim();
    return orClose(session, async () => (await AgentHarness.create({ ...options, session })).harness);
  };
  const harness = await (opens ? opens.runExclusive(attach) : attach());
  await orClose(harness, async () => onOpen?.(harness, id));
  const onError = (error: unknown) => report(error, id);
  const driver = new SessionDriver(harness, { ...driving, clock: clock ?? options.clock, onResult, onError });
  await follower.attach(harness);
  return driver;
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
