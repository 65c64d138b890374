import type { AgentHarness } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, type Context, enterContext } from "@keelson/session";
import { awaitResult } from "./answer.ts";
import { dispatch } from "./dispatch.ts";
import { type Host, hostOver } from "./host.ts";
import { type HostOptions, resolveSettings } from "./options.ts";
import { Pool } from "./pool.ts";
import { startScanning } from "./scan.ts";
import { watchLane } from "./watch.ts";

/** A host whose sessions run in this process. */
export interface LocalHost extends Host {
  /**
   * Lends a session's harness to `work`, making the session if need be: for typed output, compaction and all else
   * that a harness does. It counts towards `concurrency`. The host goes on with whatever `work` leaves open.
   */
  use<T>(sessionId: string, work: (harness: AgentHarness) => T | Promise<T>, context?: Context): Promise<T>;
}

/** Takes charge of a store's sessions, and starts on their pending work. It keeps the process alive until `close`. */
export function createHost<ToolContext = unknown>(options: HostOptions<ToolContext>): LocalHost {
  const pool = new Pool(resolveSettings(options));
  const stopScanning = startScanning(pool);
  return {
    ...hostOver({
      repo: options.repo,
      clock: pool.settings.clock,
      apply: (id, command, context) =>
        pool.session(id).visit(command.kind === "send", ({ harness }) => dispatch(harness, command, context)),
      awaitResult: (id, read, context) => awaitResult(pool.session(id), read, context),
      watch: (id, lane) => watchLane(pool.session(id), lane, pool.settings),
      close(timeoutMs) {
        stopScanning();
        return pool.close(timeoutMs);
      },
    }),

    async use(sessionId, work, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      return pool.session(sessionId).use(async ({ harness }) => {
        enterContext(context);
        return work(harness);
      });
    },
  };
}
