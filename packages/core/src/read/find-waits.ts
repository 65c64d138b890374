// All that waits for a person, across sessions. The index has a row for each such question, named by its call's id. That
// id starts with the time of the response that made the call, so the rows are already in order of age.
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkOptions,
  entryIdTimestamp,
  type IndexRow,
  jsonSize,
  type Repo,
  SessionNotFound,
} from "@keelson/session";
import { readOperations } from "../restore.ts";
import { readSetAside } from "../set-aside.ts";
import { addresses, type WaitRow } from "../state/addresses.ts";
import { isQuestion, type Question, questionId } from "../state/wait.ts";
import { hasPassed, ownWaits } from "../waits.ts";
import { ACROSS, type AcrossQuery, badCursor, checkAcross, firstRows, type RowPlace } from "./across.ts";
import { PAGE_BYTES } from "./pages.ts";
import { viewSession } from "./sessions.ts";

const APPROVALS = addresses.wait("approval", "").key;
const FOLDERS = [APPROVALS, addresses.wait("external", "").key];

/** Selects the approvals and external calls that wait. */
export type WaitQuery = AcrossQuery;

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
  const { prefix, limit } = checkAcross(checkOptions(query, "a query of waits", ACROSS));
  const isWanted = (row: IndexRow) => (placeOf(row).until ?? Infinity) > now;
  const search = { folders: FOLDERS, prefix, after: readCursor(query.cursor), count: limit + 1, isWanted };
  const found = (await firstRows((page) => repo.scanIndex(page, context), search)).map(placeOf);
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

function placeOf({ sessionId, key, value }: IndexRow): WaitPlace {
  const { lane, runId, until } = Object(value) as WaitRow;
  const invocationId = key.slice(key.lastIndexOf("/") + 1);
  const kind = key.startsWith(APPROVALS) ? "approval" : "external";
  return { sessionId, lane, runId, kind, invocationId, askedAt: entryIdTimestamp(invocationId), until };
}

function cursorAfter(places: readonly WaitPlace[]): string {
  const { invocationId, sessionId } = places.at(-1) as WaitPlace;
  return `${invocationId}/${sessionId}`;
}

function readCursor(cursor: string | undefined): RowPlace | undefined {
  if (cursor === undefined) return undefined;
  const [, name, sessionId] = /^([\da-f-]{36})\/(.+)$/s.exec(cursor) ?? [];
  if (name && sessionId) return { name, sessionId };
  throw badCursor("waits");
}
