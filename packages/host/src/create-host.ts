import type { AgentHarness, ToolList } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, Closed, type Context, checkName, enterContext } from "@keelson/session";
import { Semaphore } from "async-mutex";
import { Suspects } from "./exits/suspects.ts";
import { awaitResult } from "./follow.ts";
import type { Host } from "./host.ts";
import { hostOver } from "./host-over.ts";
import { HostedSession, type Pool } from "./hosted-session.ts";
import { type HostOptions, resolveSettings } from "./options.ts";
import { Scheduler } from "./scheduler.ts";
import { StoreFollower } from "./store-follower.ts";

/** A burst of calls to closed sessions opens them this many at a time, which bounds files and connections. */
const OPENS_AT_ONCE = 16;
/** Any number of sessions may be backing off, so a host lets them go this many in each turn of the event loop. */
const CLOSES_AT_ONCE = 500;

/** A host whose sessions run in this process. */
export interface LocalHost extends Host {
  /**
   * Lends a session's harness to `work`, making the session if need be, for all that no command does. It counts
   * towards `concurrency`. The host goes on with whatever `work` leaves open.
   */
  use<T>(sessionId: string, work: (harness: AgentHarness) => T | Promise<T>, context?: Context): Promise<T>;
}

/** Takes charge of a store's sessions, and starts on their pending work. It keeps the process alive until `close`. */
export function createHost<
  ToolContext = unknown,
  Tools extends ToolList<ToolContext> = ToolList<ToolContext>,
>(options: HostOptions<ToolContext, Tools>): LocalHost {
  const settings = resolveSettings(options);
  const { repo, clock, report } = settings;
  const closed = new Closed("The host is closed. Unfinished work is stored, and the next host resumes it.");
  const sessions = new Map<string, HostedSession>();
  const stamps = async (ids: readonly string[]) => {
    const revisions = await repo.revisions(ids);
    return ids.map((id, index) => ({
      revision: revisions[index],
      missing: sessions.get(id)?.pause?.missing,
    }));
  };
  const follower = new StoreFollower({ repo, clock, report, stamps, pollMs: settings.scanMs });
  const pool: Pool = {
    ...settings,
    follower,
    suspects: new Suspects(clock),
    sessions,
    idle: new Set(),
    slots: new Semaphore(settings.concurrency, closed),
    opens: new Semaphore(OPENS_AT_ONCE),
    expect: (at) => scheduler.expect(at),
    due: (id) => session(id).due(),
    retry: (wake) => void scheduler.retry(wake),
  };
  const scheduler = new Scheduler(settings, pool.due);

  /** Use the answer at once: a session that nothing holds is forgotten. */
  function session(id: string): HostedSession {
    if (pool.closed) throw closed;
    const found = sessions.get(id) ?? new HostedSession(id, pool);
    sessions.set(id, found);
    return found;
  }

  return {
    ...hostOver({
      repo,
      clock,
      apply: (id, command, context) => session(id).apply(command, context),
      awaitResult: (id, read, context) => awaitResult(follower.session(id), read, context),
      watch: (id, lane, tail) => (pool.closed ? Promise.reject(closed) : follower.watch(id, lane, tail)),
      async close(timeoutMs) {
        scheduler.stop();
        pool.closed = closed;
        pool.slots.cancel();
        pool.suspects.stop();
        let cancel = () => {};
        const deadline = new Promise<void>((resolve) => {
          cancel = clock.setTimer(resolve, timeoutMs);
        });
        const close = (hosted: HostedSession) => hosted.close(timeoutMs, deadline);
        const backingOff = [...sessions.values()].filter(({ isInUse }) => !isInUse);
        await Promise.all([...sessions.values()].filter(({ isInUse }) => isInUse).map(close));
        while (backingOff.length > 0) {
          await Promise.all(backingOff.splice(-CLOSES_AT_ONCE).map(close));
          await clock.nextTurn?.();
        }
        cancel();
        await follower.close(closed);
      },
    }),

    async use(sessionId, work, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      return session(checkName(sessionId, "A session id")).use(async ({ harness }) => {
        enterContext(context);
        return work(harness);
      });
    },
  };
}
