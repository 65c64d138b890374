// A command goes to whoever holds its session: a harness in this process, or else a cluster's worker. Both apply it
// with the same dispatch.
import {
  AgentHarness,
  type AgentOptions,
  applyEvent,
  type Command,
  type CommandReplies,
  hasEnded,
  type LaneSnapshot,
  type OperationResult,
  type Repo,
  readResult,
  type Session,
  SessionInUse,
  unwrap,
} from "keelson";
import { checkCommand, dispatch, StoreFollower, standIn } from "keelson/hosting";
import { readSetAside, viewSession } from "keelson/read";
import { loadCluster } from "./cluster.ts";
import type { SessionRef } from "./command-line.ts";
import { reportError } from "./errors.ts";
import { parseStore } from "./store.ts";

/** What a command gives if it is not refused. */
export type Reply<C extends Command> = Extract<CommandReplies[C["kind"]], { ok: true }>["value"];

/** The holder of a session. */
export interface Recipient {
  /** A worker runs the session's work by itself, with its own agent. */
  readonly isWorker: boolean;
  read<T>(use: (session: Session) => Promise<T>): Promise<T>;
  /** Resolves once the command is durable, and throws its refusal. */
  give<C extends Command>(command: C): Promise<Reply<C>>;
  /** Sees an operation to its end. It has no result yet if it comes to wait for a person. */
  finish(lane: string, operationId: string): Promise<OperationResult | undefined>;
}

/** Applies a command to a harness, and starts no work. It throws a refusal. */
export async function give<C extends Command>(harness: AgentHarness, command: C): Promise<Reply<C>> {
  return unwrap<unknown>(await dispatch(harness, checkCommand(command, Date.now()))) as Reply<C>;
}

/**
 * Takes the session for the length of `use`, unless a worker may have it.
 * @param agent Without one, or if the session is set aside, a stand-in takes it, which begins no run.
 */
export async function withRecipient(
  repo: Repo,
  ref: SessionRef,
  use: (recipient: Recipient) => Promise<void>,
  agent?: AgentOptions,
): Promise<void> {
  let session: Session;
  try {
    session = await repo.open(ref.session);
  } catch (error) {
    return use(await workerBehind(error, repo, ref));
  }
  const harness =
    agent && !(await readSetAside(session))
      ? (await AgentHarness.create({ ...agent, session })).harness
      : await standIn(session);
  await use({
    isWorker: false,
    read: (read) => read(session),
    give: (command) => give(harness, command),
    async finish(lane, operationId) {
      const outcome = unwrap(await (await harness.lane(lane)).drive({ operationId }));
      return hasEnded(outcome) ? outcome : undefined;
    },
  }).finally(() => harness.close());
}

/** Whether an error says that a session is held, on a store where the holder can be a worker. */
export function mayBeWorker(error: unknown, store: string): boolean {
  return error instanceof SessionInUse && parseStore(store).kind === "postgres";
}

/**
 * The worker that kept this process from opening a session.
 * @throws `error`, now or from `give`, if that was anything else.
 */
export async function workerBehind(
  error: unknown,
  repo: Repo,
  { store, session: id }: SessionRef,
): Promise<Recipient> {
  const cluster = mayBeWorker(error, store) && (await loadCluster().catch(() => undefined));
  if (!cluster) throw error;
  return {
    isWorker: true,
    read: (read) => viewSession(repo, id, read),
    async give(command) {
      const reply = await cluster.offerCommand(store, id, command);
      if (!reply) throw error;
      return unwrap<unknown>(reply) as Reply<typeof command>;
    },
    async finish(lane, operationId) {
      await watchUntil(
        repo,
        id,
        lane,
        ({ operation }) => operation?.id !== operationId || operation.status === "waiting",
      );
      return viewSession(repo, id, (session) => readResult(session, operationId));
    },
  };
}

async function watchUntil(repo: Repo, id: string, lane: string, isOver: (snapshot: LaneSnapshot) => boolean) {
  const watch = await new StoreFollower({ repo, pollMs: 200, report: reportError }).watch(id, lane);
  let { snapshot } = watch;
  watch.start((event) => {
    snapshot = applyEvent(snapshot, event);
    if (isOver(snapshot)) watch.unsubscribe();
  });
  if (isOver(snapshot)) watch.unsubscribe();
  const failure = await watch.ended;
  if (failure) throw failure;
}
