import { postgresStore } from "@keelson/storage-postgres";
import { BACKGROUND_CONTEXT, type Host, type HostSendResult, newId, ok, Repo, systemClock } from "keelson";
import {
  checkName,
  checkSend,
  chosenLane,
  closeTimeout,
  enterContext,
  refuseAbort,
  refuseDecision,
  watchLane,
} from "keelson/hosting";
import { Caller } from "./caller.ts";
import { Followed } from "./followed.ts";
import { Mailbox } from "./mailbox.ts";
import type { Node } from "./node.ts";
import { type ClusterOptions, resolveSettings } from "./options.ts";
import { Signals } from "./signals.ts";
import { Wakes } from "./wakes.ts";
import { Worker } from "./worker.ts";

/**
 * Joins the nodes that share a PostgreSQL store. With an `agent` it is a worker too, and starts on pending work.
 * It keeps the process alive until `close`, which also closes its `repo`.
 */
export async function createCluster<ToolContext = unknown>(
  options: ClusterOptions<ToolContext>,
): Promise<Host> {
  const node = await connect(options);
  const { settings, repo, followed } = node;
  const worker = settings.agent && new Worker(node, settings.agent);
  const caller = new Caller(node, worker);
  let closing: Promise<void> | undefined;

  async function close(timeoutMs: number): Promise<void> {
    const [reason] = await Promise.all([caller.stopTaking(), worker?.close(timeoutMs)]);
    await Promise.all([caller.close(), followed.close(reason), node.wakes.stop(), node.signals.close()]);
    await repo.close();
  }

  /** Made apart from `send`, so that a receipt which is kept does not hold the message. */
  const answerer =
    (sessionId: string, id: string) =>
    (context = BACKGROUND_CONTEXT) =>
      followed.answer(sessionId, id, context);

  return {
    repo,

    async send(sessionId, message, sending = {}, context = BACKGROUND_CONTEXT) {
      context.abortSignal?.throwIfAborted();
      const checked = checkSend(message, sending, systemClock.now());
      if (!checked.ok) return checked;
      const { lane, id: given, whenBusy } = sending;
      // Chosen here, so that a command which is applied twice is still one message.
      const id = given ?? newId();
      const sent = await caller.call<HostSendResult>(
        sessionId,
        { kind: "send", message, lane, id, whenBusy },
        context,
      );
      return sent.ok ? ok({ ...sent.value, answer: answerer(sessionId, id) }) : sent;
    },

    approve: async (sessionId, invocationId, decision = {}, context = BACKGROUND_CONTEXT) =>
      refuseDecision(decision) ??
      caller.call(sessionId, { ...decision, kind: "approve", invocationId }, context),

    deny: async (sessionId, invocationId, decision = {}, context = BACKGROUND_CONTEXT) =>
      refuseDecision(decision) ??
      caller.call(sessionId, { ...decision, kind: "deny", invocationId }, context),

    abort: async (sessionId, choice = {}, context = BACKGROUND_CONTEXT) =>
      refuseAbort(choice) ?? caller.call(sessionId, { ...choice, kind: "abort" }, context),

    async watch(sessionId, choice = {}, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      if (caller.closed) throw caller.closed;
      const session = followed.watched(checkName(sessionId, "A session id"));
      return watchLane(session, chosenLane(choice), {
        clock: systemClock,
        report: settings.report,
      });
    },

    async close(patience = {}) {
      const timeoutMs = closeTimeout(patience);
      closing ??= close(timeoutMs);
      return closing;
    },
  };
}

async function connect(options: ClusterOptions): Promise<Node> {
  const settings = resolveSettings(options);
  const { url, schema, create, durability, poolSize, leaseMs } = options;
  const store = await postgresStore(url, { schema, create, durability, poolSize, leaseMs });
  const repo = new Repo(store);
  const signals = new Signals(store.database, settings.report);
  const wakes = new Wakes(store, signals, settings.report);
  try {
    await wakes.start();
  } catch (error) {
    await Promise.allSettled([wakes.stop(), signals.close(), repo.close()]);
    throw error;
  }
  const followed = new Followed(repo, store.database, signals, settings.report);
  return {
    settings,
    store,
    repo,
    signals,
    wakes,
    followed,
    mailbox: new Mailbox(store.database),
    calls: new Map(),
  };
}
