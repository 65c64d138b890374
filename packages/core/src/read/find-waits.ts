// All that waits for a person, across sessions. The index has a row for each such question, named by its call's id. That
// id starts with the time of the response that made the call, so the rows are already in order of age.
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkOptions,
  compareKeys,
  entryIdTimestamp,
  type IndexRow,
  InvalidInput,
  indexPages,
  jsonSize,
  type Repo,
  type ScanIndex,
  SessionNotFound,
} from "@keelson/session";
import { readOperations } from "../restore.ts";
import { readSetAside } from "../set-aside.ts";
import { addresses, type WaitRow } from "../state/addresses.ts";
import { isQuestion, type Question, questionId } from "../state/wait.ts";
import { hasPassed, ownWaits } from "../waits.ts";
import { PAGE_BYTES } from "./pages.ts";
import { viewSession } from "./sessions.ts";

const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 1000;
const APPROVALS = addresses.wait("approval", "").key;
const FOLDERS = [APPROVALS, addresses.wait("external", "").key];

/** Selects the approvals and external calls that wait. */
export interface WaitQuery {
  /** Only the sessions whose id starts with this. */
  readonly prefix?: string;
  /** From 1 to 1,000. Defaults to 50. */
  readonly limit?: number;
  /** The `cursor` of the page before. */
  readonly cursor?: string;
}

/** A question, as far as the index knows it. */
export interface WaitPlace extends WaitRow, Pick<Question, "kind" | "invocationId"> {
  readonly sessionId: string;
  /** When the model was asked for the response that made the call. */
  readonly askedAt: number;
}

/** A question, with all that a person needs to answer it. */
export type FoundWait = WaitPlace &
  Question & {
    /** Who its run acts for. */
    readonly actor?: string;
    /** An answer is stored, but nothing runs until its session is released. */
    readonly setAside?: true;
  };

/** A page of questions, the oldest first. Only the last page has no `cursor`. */
export interface WaitPage<Each = FoundWait> {
  readonly waits: readonly Each[];
  readonly cursor?: string;
  /** The sessions that have a question on this page, and could not be read. */
  readonly unreadable?: readonly string[];
}

type Position = Pick<WaitPlace, "invocationId" | "sessionId">;

/**
 * Which calls wait for a person. It opens no session.
 * @param now A question whose time has run out by then is left out, though nobody may have stored that yet.
 * @throws InvalidInput, or MigrationNeeded on a store of format 1.
 */
export async function locateWaits(
  repo: Repo,
  query: WaitQuery,
  now: number,
  context: Context = BACKGROUND_CONTEXT,
): Promise<WaitPage<WaitPlace>> {
  checkOptions(query, "a query of waits", ["prefix", "limit", "cursor"]);
  const { prefix = "", limit = DEFAULT_LIMIT } = query;
  if (typeof prefix !== "string") throw new InvalidInput("prefix is not text. Pass the start of some ids.");
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_LIMIT)
    throw new InvalidInput(
      `limit is ${limit}. Pass a whole number from 1 to ${MAX_LIMIT}, and page by cursor.`,
    );
  const search = { prefix, after: readCursor(query.cursor), count: limit + 1, now };
  const found = await oldest((page) => repo.scanIndex(page, context), search);
  const waits = found.slice(0, limit);
  return { waits, cursor: found.length > limit ? cursorAfter(waits) : undefined };
}

/** As `locateWaits`, with each call's tool and arguments. It opens only the sessions of the page, once each. */
export async function findWaits(
  repo: Repo,
  query: WaitQuery,
  now: number,
  context: Context = BACKGROUND_CONTEXT,
): Promise<WaitPage> {
  const { waits: places, cursor } = await locateWaits(repo, query, now, context);
  const bySession = new Map<string, FoundWait[]>();
  const waits: FoundWait[] = [];
  const unreadable: string[] = [];
  const page = (cursor?: string) => ({ waits, cursor, ...(unreadable.length > 0 && { unreadable }) });
  let [readBytes, pageBytes] = [0, 0];
  for (const [index, place] of places.entries()) {
    const { sessionId } = place;
    let found = bySession.get(sessionId);
    if ((found ? pageBytes : readBytes) >= PAGE_BYTES) return page(cursorAfter(places.slice(0, index)));
    if (!found) {
      const own = places.filter((each) => each.sessionId === sessionId);
      found = await readQuestions(repo, sessionId, own, now, context).catch((error: unknown) => {
        context.abortSignal?.throwIfAborted();
        // One damaged session must not hide the others.
        if (!(error instanceof SessionNotFound)) unreadable.push(sessionId);
        return [];
      });
      bySession.set(sessionId, found);
      readBytes += jsonSize(found);
    }
    const wait = found.find(({ invocationId }) => invocationId === place.invocationId);
    if (!wait) continue;
    waits.push(wait);
    pageBytes += jsonSize(wait);
  }
  return page(cursor);
}

/** Those of some questions of one session that still wait, now that it is open. */
function readQuestions(
  repo: Repo,
  sessionId: string,
  places: readonly WaitPlace[],
  now: number,
  context: Context,
): Promise<FoundWait[]> {
  const wanted = new Map(places.map((place) => [questionId(place), place]));
  return viewSession(
    repo,
    sessionId,
    async (session) => {
      const setAside = (await readSetAside(session, context)) && true;
      return [...(await readOperations(session, context)).values()].flatMap((operation) =>
        ownWaits(operation)
          .filter(isQuestion)
          .flatMap((question) => {
            const place = wanted.get(questionId(question));
            if (!place || hasPassed([question], now)) return [];
            return { ...place, ...question, actor: operation.meta.actor, setAside };
          }),
      );
    },
    context,
  );
}

interface Search {
  readonly prefix: string;
  readonly after: Position | undefined;
  readonly count: number;
  readonly now: number;
}

/**
 * Going by age is quick if a prefix has many of the store's questions, and going through its sessions is quick if it has
 * few sessions. The two take turns, and the first to finish answers.
 */
async function oldest(scan: ScanIndex, { prefix, after, count, now }: Search): Promise<WaitPlace[]> {
  const range = { folders: FOLDERS, from: after?.invocationId };
  const byAge = indexPages(scan, range, prefix === "" ? count + 1 : undefined);
  const bySession = prefix === "" ? undefined : indexPages(scan, { ...range, sessionPrefix: prefix });
  const wanted = (rows: readonly IndexRow[]) =>
    rows
      .filter(({ sessionId }) => sessionId.startsWith(prefix))
      .map(placeOf)
      .filter((place) => (!after || compare(place, after) > 0) && (place.until ?? Infinity) > now);
  const first: WaitPlace[] = [];
  let best: WaitPlace[] = [];
  for (;;) {
    const next = await byAge.next();
    first.push(...wanted(next.value));
    if (next.done || first.length >= count) return first.slice(0, count);
    const own = await bySession?.next();
    if (!own) continue;
    best = [...best, ...wanted(own.value)].sort(compare).slice(0, count);
    if (own.done) return best;
  }
}

function placeOf({ sessionId, key, value }: IndexRow): WaitPlace {
  const { lane, runId, until } = Object(value) as WaitRow;
  const invocationId = key.slice(key.lastIndexOf("/") + 1);
  const kind = key.startsWith(APPROVALS) ? "approval" : "external";
  return { sessionId, lane, runId, kind, invocationId, askedAt: entryIdTimestamp(invocationId), until };
}

function compare(a: Position, b: Position): number {
  return compareKeys(a.invocationId, b.invocationId) || compareKeys(a.sessionId, b.sessionId);
}

function cursorAfter(places: readonly Position[]): string {
  const { invocationId, sessionId } = places.at(-1) as Position;
  return `${invocationId}/${sessionId}`;
}

function readCursor(cursor: string | undefined): Position | undefined {
  if (cursor === undefined) return undefined;
  const [, invocationId, sessionId] = /^([\da-f-]{36})\/(.+)$/s.exec(cursor) ?? [];
  if (invocationId && sessionId) return { invocationId, sessionId };
  throw new InvalidInput("cursor is not one of a page of waits. Pass the cursor of the page before.");
}
