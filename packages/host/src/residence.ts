import { AgentHarness } from "@keelson/runtime";
import type { Pool } from "./pool.ts";

/** One opening of a session for writing. */
export class Residence {
  readonly harness: AgentHarness;

  /** Asks for the agent first, so that one which throws leaves no session and holds no lock. */
  static async open(pool: Pool, id: string, create: boolean, admit: () => void): Promise<Residence> {
    const { repo, agent, onOpen, onResult, clock } = pool.settings;
    const options = { clock, ...(await agent(id)), drive: "automatic", outbox: !!onResult } as const;
    const harness = await pool.opens.runExclusive(async () => {
      admit();
      const session = await repo.open(id, { create });
      return orClose(session, async () => (await AgentHarness.create({ ...options, session })).harness);
    });
    await orClose(harness, async () => onOpen?.(harness, id));
    return new Residence(harness);
  }

  private constructor(harness: AgentHarness) {
    this.harness = harness;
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
