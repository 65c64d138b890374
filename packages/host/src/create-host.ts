import { type AgentHarness, NothingToAbort, OperationMismatch } from "@keelson/runtime";
import {
  BACKGROUND_CONTEXT,
  Closed,
  type Context,
  enterContext,
  err,
  InvalidInput,
  MAIN_LANE,
  ok,
  type Result,
  SessionInUse,
  SessionNotFound,
} from "@keelson/session";
import { awaitAnswer } from "./answer.ts";
import { checkSend, chosenLane, closeTimeout, refuseAbort } from "./check-calls.ts";
import { LaneNotFound } from "./errors.ts";
import type { Host, HostAbortOptions, HostAbortResult, HostRefusal } from "./host.ts";
import { type HostOptions, resolveSettings } from "./options.ts";
import { Pool } from "./pool.ts";
import type { Residence } from "./residence.ts";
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
  let closing: Promise<void> | undefined;

  /** Runs a call with its session open. What stands in the way of opening it is a refusal too. */
  async function visit<T, E>(
    sessionId: string,
    create: boolean,
    context: Context,
    call: (residence: Residence) => Promise<Result<T, E>>,
  ): Promise<Result<T, E | HostRefusal | SessionNotFound>> {
    try {
      enterContext(context);
      return await pool.session(sessionId).visit(create, call);
    } catch (error) {
      const refused = [InvalidInput, SessionInUse, SessionNotFound, Closed].some(
        (type) => error instanceof type,
      );
      if (!refused || error === context.abortSignal?.reason) throw error;
      return err(error as HostRefusal | SessionNotFound);
    }
  }

  return {
    repo: options.repo,

    async send(sessionId, message, sending = {}, context = BACKGROUND_CONTEXT) {
      const checked = checkSend(message, sending, pool.settings.clock.now());
      if (!checked.ok) return checked;
      const { lane = MAIN_LANE, id, whenBusy } = sending;
      // Only stored here: the run starts when its session has a slot.
      const sent = await visit(sessionId, true, context, async (residence) =>
        (await residence.lane(lane)).send(checked.value, { id, whenBusy, drive: false }, context),
      );
      if (!sent.ok) return err(sent.error as Exclude<typeof sent.error, SessionNotFound>);
      return ok(receipt(pool, sessionId, sent.value.id, sent.value.entryId, sent.value.duplicate));
    },

    approve: (sessionId, invocationId, decision, context = BACKGROUND_CONTEXT) =>
      visit(sessionId, false, context, ({ harness }) => harness.approve(invocationId, decision, context)),

    deny: (sessionId, invocationId, decision, context = BACKGROUND_CONTEXT) =>
      visit(sessionId, false, context, ({ harness }) => harness.deny(invocationId, decision, context)),

    abort: async (sessionId, choice = {}, context = BACKGROUND_CONTEXT) =>
      refuseAbort(choice) ??
      visit(sessionId, false, context, ({ harness }) => abortLane(harness, choice, context)),

    async watch(sessionId, choice = {}, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      return watchLane(pool.session(sessionId), chosenLane(choice), pool.settings);
    },

    async use(sessionId, work, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      return pool.session(sessionId).use(async ({ harness }) => {
        enterContext(context);
        return work(harness);
      });
    },

    async close(patience = {}) {
      const timeoutMs = closeTimeout(patience);
      stopScanning();
      closing ??= pool.close(timeoutMs);
      return closing;
    },
  };
}

/** Made apart from `send`, so that a receipt which is kept holds neither the message nor the harness. */
function receipt(pool: Pool, sessionId: string, id: string, entryId: string, duplicate: boolean) {
  const answer = async (context = BACKGROUND_CONTEXT) => awaitAnswer(pool.session(sessionId), id, context);
  return { id, entryId, duplicate, answer };
}

/** What `host.abort` does once the session is open. It creates no lane. */
export async function abortLane(
  harness: AgentHarness,
  { lane = MAIN_LANE, operationId }: HostAbortOptions,
  context: Context = BACKGROUND_CONTEXT,
): Promise<HostAbortResult> {
  const found = (await harness.lanes(context)).find(({ name }) => name === lane);
  if (!found) return err(new LaneNotFound(harness.session.id, lane));
  const target = operationId ?? found.operation?.id;
  if (target === undefined) return err(new NothingToAbort(lane));
  const asked = await (await harness.lane(lane, {}, context)).requestAbort(target, context);
  const endedMeanwhile = !asked.ok && asked.error instanceof OperationMismatch && operationId === undefined;
  return endedMeanwhile ? err(new NothingToAbort(lane)) : asked;
}
