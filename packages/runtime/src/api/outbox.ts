// What a session keeps until the application has heard it: the results of its runs, and its questions. There may be
// any number of either, of any size, so they are listed by id and read one at a time.
import {
  acknowledgeResult,
  addresses,
  isQuestion,
  type OperationResult,
  ownWaits,
  type Question,
  questionId,
  readResult,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type Context,
  MAIN_LANE,
  type Session,
  takePage,
  type ValueAddress,
  WALK_PAGE,
  write,
} from "@keelson/session";
import { commitDurably, type Planner } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { lastResultOf } from "./answer.ts";
import { attached } from "./attach.ts";

/** One kind of item in the outbox of a session that has a harness. A later item has a higher `seq`. */
export interface OutboxShelf<Item> {
  /** What it holds, oldest first. */
  list(): Promise<{ readonly id: string; readonly seq: number }[]>;
  /** An item, if it is still there. It is durable by the time that this gives it. */
  read(id: string): Promise<{ readonly item: Item; readonly seq: number } | undefined>;
  /** Takes an item out. */
  acknowledge(id: string): Promise<void>;
  /** Hears from now on of each id that may have been added. */
  follow(onAdded: (id: string) => void): void;
}

/** The results that have not been acknowledged, by the ids of their runs. */
export function resultShelf(session: Session, context = BACKGROUND_CONTEXT): OutboxShelf<OperationResult> {
  return {
    list: () => listMarks(session, addresses.outbox(), context),
    read: (runId) =>
      change(session, context, async ({ lane }) => {
        const seq = await seqOf(session, addresses.outbox(runId), context);
        if (seq === undefined) return undefined;
        const item =
          lastResultOf(lane.shared, { lane: lane.name, runId }) ??
          (await readResult(session, runId, context));
        return item && { seq, item };
      }),
    acknowledge: (runId) => change(session, context, (tx) => acknowledgeResult(tx, runId)),
    follow(onAdded) {
      sharedOf(session).harness.events.on("run_end", ({ result }) => onAdded(result.runId));
    },
  };
}

/** The open questions of all lanes that have not been acknowledged. Each names its lane, unless that is `main`. */
export function questionShelf(session: Session, context = BACKGROUND_CONTEXT): OutboxShelf<Question> {
  const shared = sharedOf(session);
  /** The questions as they last stood. Most are looked up again on their own lane alone. */
  let known = new Map<string, Question>();
  const find = (id: string) => {
    const lane = known.has(id) ? shared.lanes.get(known.get(id)?.lane ?? MAIN_LANE) : undefined;
    return openQuestions(lane ? [lane] : shared.lanes.values()).get(id);
  };
  const removal = (id: string) => write.delete(addresses.untold(id));
  return {
    list: () => listMarks(session, addresses.untold(), context),
    read: (id) =>
      change(session, context, async (tx) => {
        const seq = await seqOf(session, addresses.untold(id), context);
        if (seq === undefined) return undefined;
        const item = find(id);
        if (item && (item.until === undefined || item.until > tx.now)) return { seq, item };
        // Its time is up, and its run may be unable to move and clear the row.
        tx.write(removal(id));
        return undefined;
      }),
    acknowledge: (id) => change(session, context, (tx) => void tx.write(removal(id))),
    follow(onAdded) {
      known = openQuestions(shared.lanes.values());
      shared.harness.events.on("operation_update", ({ waits = [] }) => {
        if (!waits.some((wait) => isQuestion(wait) && !known.has(questionId(wait)))) return;
        const before = known;
        known = openQuestions(shared.lanes.values());
        for (const id of known.keys()) if (!before.has(id)) onAdded(id);
      });
    },
  };
}

/** A page of the oldest results, after the first `skip`. It is empty only if there are none. */
export async function readOutboxPage(
  session: Session,
  skip: number,
  context: Context,
): Promise<OperationResult[]> {
  const shelf = resultShelf(session, context);
  async function* results() {
    for (const { id } of (await shelf.list()).slice(skip)) {
      const found = await shelf.read(id);
      if (found) yield found.item;
    }
  }
  return takePage(results(), WALK_PAGE);
}

function openQuestions(lanes: Iterable<LiveLane>): Map<string, Question> {
  const questions = new Map<string, Question>();
  for (const { name: lane, state } of lanes) {
    for (const wait of state.operation ? ownWaits(state.operation).filter(isQuestion) : [])
      questions.set(questionId(wait), Object.freeze(lane === MAIN_LANE ? wait : { ...wait, lane }));
  }
  return questions;
}

async function listMarks(session: Session, prefix: ValueAddress<unknown>, context: Context) {
  const marks: { id: string; seq: number }[] = [];
  for await (const { key, seq } of session.walkValues(prefix, context))
    marks.push({ id: key.slice(prefix.key.length), seq });
  return marks.sort((a, b) => a.seq - b.seq);
}

/** Only a scan gives the `seq` of a value. */
async function seqOf(session: Session, address: ValueAddress<unknown>, context: Context) {
  return (await session.scanValues(address, context)).find(({ key }) => key === address.key)?.seq;
}

function change<T>(session: Session, context: Context, planner: Planner<T>): Promise<T> {
  return commitDurably(sharedOf(session).lanes.get(MAIN_LANE) as LiveLane, context, planner);
}

function sharedOf(session: Session): Shared {
  return attached.get(session) as Shared;
}
