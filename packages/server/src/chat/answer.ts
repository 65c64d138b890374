import {
  type Context,
  type Entry,
  type LaneSnapshot,
  type OperationResult,
  type OperationSnapshot,
  readResult,
  type Session,
} from "keelson";
import { addresses } from "keelson/core";
import type { Backend } from "../backend.ts";
import type { Services } from "../routes.ts";
import { failureNotice } from "../withhold.ts";
import type { AnswerWriter } from "./answer-writer.ts";
import type { Caller } from "./caller.ts";
import type { Chunk } from "./chunks.ts";
import { excerptOf } from "./excerpt.ts";
import { outageNotice, type Pause, queuedNotice, readPause } from "./pause.ts";
import { FOLLOWS_HEADER, waitingChunk } from "./protocol.ts";
import { Questions } from "./questions.ts";

const NEXT_TURN: Chunk = { type: "finish", finishReason: "stop" };

/** Where an answer starts. */
export type Start = {
  /** The entry that it follows. A sent message may still be queued under this id. */
  readonly afterId: string;
  /** It is written anew, and ends with the questions of background subagents. */
  readonly isReplay?: true;
  /** It began before the run that is followed, so the turns after it are no part of it. */
  readonly isEarlier?: boolean;
  /** It adds to a message of the page's, which says that the run waits. */
  readonly isContinued?: true;
} & ({ readonly runId: string } | { readonly sendId: string });

/**
 * Follows a run from an entry to its end, or to where it stands still. A snapshot may lag behind the store or
 * skip ahead of it, so each only prompts a look, and the store settles whatever it leaves in doubt.
 */
export class Answer {
  readonly writer: AnswerWriter;
  /** How the run ended, once the answer has shown that. */
  result: OperationResult | undefined;
  /** It has ended with nothing written, because its message waits behind the open run. */
  isQueued = false;
  readonly #start: Start;
  readonly #questions: Questions;
  readonly #backend: Backend;
  readonly #sessionId: string;
  readonly #context: Context;
  /** The page picks up by itself whatever comes after this stream, and shows a later message of a user's in between. */
  readonly #pageFollows: boolean;
  #turn: "unanswered" | "answered" | "over" = "unanswered";
  #lastId: string;
  #runId: string | undefined;

  constructor(writer: AnswerWriter, start: Start, services: Services, caller: Caller) {
    const { sessionId, context } = caller;
    this.#questions = new Questions(writer, services, caller);
    this.#pageFollows = caller.request.headers.has(FOLLOWS_HEADER);
    this.writer = writer;
    this.#start = start;
    this.#backend = services.backend;
    this.#sessionId = sessionId;
    this.#context = context;
    this.#lastId = start.afterId;
    this.#runId = "runId" in start ? start.runId : undefined;
    if (start.isContinued) writer.write(waitingChunk([]));
  }

  /** Writes what is new, and says whether the answer is over. */
  async advance(snapshot: LaneSnapshot): Promise<boolean> {
    const { operation } = snapshot;
    if (snapshot.faulted) return this.#fail("The session's store failed. The run goes on once it is back.");
    if (snapshot.setAside)
      return this.#fail(
        "This chat is set aside, because it kept stopping the server. Your messages are kept, and are answered once it is continued.",
      );
    if (!this.#runId && "sendId" in this.#start) {
      const queued = [...snapshot.queues.followUp, ...snapshot.queues.steer];
      if (queued.some(({ entryId }) => entryId === this.#lastId)) return this.#waitInQueue(operation);
      this.#runId = runBegunBy(this.#lastId, snapshot);
      const address = addresses.send(this.#start.sendId);
      const record = this.#runId
        ? undefined
        : await this.#read((session) => session.getValue(address, this.#context));
      if (record?.cancelled) return this.#end({ type: "abort" });
      this.#runId ??= record?.runId;
    }
    const runId = this.#runId;
    if (!runId) return false;

    if (operation?.id !== runId) {
      const { lastResult } = snapshot;
      // The snapshot has a failure without its cause, which is to be reported.
      const result =
        lastResult?.runId === runId && !lastResult.error
          ? lastResult
          : await this.#read((session) => readResult(session, runId, this.#context));
      if (!result) return false;
      await this.#catchUp(result.tipId, snapshot.transcript);
      if (this.#turn === "over") return this.#end(NEXT_TURN);
      this.result = result;
      return this.#end(lastChunk(result));
    }
    if (!(await this.#catchUp(snapshot.tipId, snapshot.transcript))) return false;
    if (this.#turn === "over") return this.#end(NEXT_TURN);
    if (operation.streamingMessage) this.writer.streaming(operation.streamingMessage);
    this.writer.running(operation);
    if (operation.status === "blocked") return this.#fail(whyBlocked(operation));
    const pause = await this.#readPause(operation);
    return pause && (await this.#catchUp(pause.tipId, snapshot.transcript)) ? this.#endAt(pause) : false;
  }

  async #endAt(pause: Pause): Promise<true> {
    if (this.#turn === "over") return this.#end(NEXT_TURN);
    await this.#questions.showPaused(pause.lanes);
    this.writer.write(waitingChunk(pause.waits));
    const outage = this.#pageFollows ? undefined : outageNotice(pause);
    return outage ? this.#fail(outage) : this.#end({ type: "finish", finishReason: "tool-calls" });
  }

  async #waitInQueue(operation: OperationSnapshot | null): Promise<boolean> {
    if (!operation) return false;
    this.isQueued = this.#pageFollows;
    if (this.isQueued) return true;
    if (operation.status === "blocked") return this.#fail(`The message is queued. ${whyBlocked(operation)}`);
    const pause = await this.#readPause(operation);
    return pause ? this.#fail(queuedNotice(pause)) : false;
  }

  async #readPause({ id, status, streamingMessage, waits }: OperationSnapshot): Promise<Pause | undefined> {
    if (status === "running" || streamingMessage || waits.length === 0) return undefined;
    return this.#read((session) => readPause(session, id, this.#context));
  }

  /** Writes the entries up to `tipId`. False if that tip is not yet past what was written. */
  async #catchUp(tipId: string | null, transcript: readonly Entry[]): Promise<boolean> {
    if (tipId === this.#lastId) return true;
    if (tipId === null) return false;
    const from = transcript.findLastIndex(({ id }) => id === this.#lastId);
    const to = transcript.findLastIndex(({ id }) => id === tipId);
    const entries =
      from >= 0 && to > from
        ? await excerptOf(transcript.slice(from + 1, to + 1).reverse())
        : await this.#backend.readLong(this.#sessionId, this.#context, (session) =>
            entriesBetween(session, this.#lastId, tipId, this.#context),
          );
    if (!entries) return false;
    // A subagent's results are on its own lane, and should show before the answer that follows from them.
    await this.#questions.update();
    const isOneTurn = this.#pageFollows || this.#start.isEarlier;
    for (const entry of entries) {
      if (entry.type === "message" && entry.message.role !== "user") this.#turn = "answered";
      else if (entry.type === "message" && this.#turn === "answered" && isOneTurn) this.#turn = "over";
      if (this.#turn === "over") break;
      this.writer.entry(entry);
    }
    this.#lastId = tipId;
    return true;
  }

  #read<T>(use: (session: Session) => Promise<T>): Promise<T> {
    return this.#backend.read(this.#sessionId, this.#context, use);
  }

  #fail(errorText: string): Promise<true> {
    return this.#end({ type: "error", errorText });
  }

  async #end(last: Chunk): Promise<true> {
    await this.#questions.update(true);
    if (this.#start.isReplay && last !== NEXT_TURN) await this.#questions.showBackground();
    this.writer.end(last);
    return true;
  }
}

/** The run that began with a message, if the snapshot leaves no doubt: it is the open one, or the last to have ended. */
function runBegunBy(
  entryId: string,
  { transcript, operation, lastResult }: LaneSnapshot,
): string | undefined {
  const indexOf = (wanted: string | null) => transcript.findLastIndex(({ id }) => id === wanted);
  const index = indexOf(entryId);
  const entry = transcript[index];
  if (!entry) return undefined;
  if (!lastResult || lastResult.tipId === entry.parentId)
    return operation?.kind === "run" ? operation.id : undefined;
  const beganHere = lastResult.operation === "run" && lastResult.fromTipId === entry.parentId;
  return beganHere && indexOf(lastResult.tipId) >= index ? lastResult.runId : undefined;
}

/** The entries after one, up to a tip, if the tip descends from it. A compaction takes them out of snapshots. */
async function entriesBetween(session: Session, afterId: string, tipId: string, context: Context) {
  const [after, tip] = [await session.getEntry(afterId, context), await session.getEntry(tipId, context)];
  if (!after || !tip || tip.seq < after.seq) return undefined;
  let descends = false;
  async function* since(afterSeq: number) {
    for await (const entry of session.walkBranch({ from: tipId, stopAtId: afterId }, context)) {
      descends = entry.id === afterId;
      if (entry.seq <= afterSeq) return;
      yield entry;
    }
  }
  const entries = await excerptOf(since(after.seq));
  return descends ? entries : undefined;
}

function lastChunk({ kind, error, finalMessage }: OperationResult): Chunk {
  if (error) return { type: "error", errorText: failureNotice(error) };
  if (kind === "aborted") return { type: "abort" };
  return { type: "finish", finishReason: finalMessage?.stopReason === "length" ? "length" : "stop" };
}

function whyBlocked({ missing }: OperationSnapshot): string {
  const names = [missing?.model ?? [], missing?.tools ?? []].flat().join(", ");
  return `The run is blocked, because the server lacks ${names}. Register that, or abort the run.`;
}
