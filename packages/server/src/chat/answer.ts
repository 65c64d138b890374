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
import type { Chunk } from "./chunks.ts";
import { excerptOf } from "./excerpt.ts";
import { mayEndBy, type Pause, readPause, showWaits } from "./pause.ts";
import { type Caller, Questions } from "./questions.ts";

/** Where an answer starts. */
export type Start = {
  /** The entry that it follows. A sent message may still be queued under this id. */
  readonly afterId: string;
  /** It is written anew, and ends with the questions of background subagents. */
  readonly isReplay?: true;
} & ({ readonly runId: string } | { readonly sendId: string });

/**
 * Follows a run from an entry to its end, or to a wait that is not soon over. A snapshot may lag behind the store or
 * skip ahead of it, so each only prompts a look, and the store settles whatever it leaves in doubt.
 */
export class Answer {
  readonly writer: AnswerWriter;
  /** How the run ended, once the answer has shown that. */
  result: OperationResult | undefined;
  /** While it sits through a wait: when it should look again, even if nothing has happened. */
  lookAgainAt: number | undefined;
  readonly #start: Start;
  readonly #questions: Questions;
  readonly #backend: Backend;
  readonly #sessionId: string;
  readonly #context: Context;
  readonly #waitMs: number;
  /** A batch gets `waitMs` in all, so that a tool which sleeps in a loop cannot hold the chat for ever. */
  #patience: { readonly at: string | null; readonly endsAt: number } | undefined;
  #lastId: string;
  #runId: string | undefined;

  constructor(writer: AnswerWriter, start: Start, services: Services, caller: Caller) {
    const { backend, chatWaitMs } = services;
    const { sessionId, context } = caller;
    this.#questions = new Questions(writer, services, caller);
    this.#waitMs = chatWaitMs;
    this.writer = writer;
    this.#start = start;
    this.#backend = backend;
    this.#sessionId = sessionId;
    this.#context = context;
    this.#lastId = start.afterId;
    this.#runId = "runId" in start ? start.runId : undefined;
  }

  /** Writes what is new, and says whether the answer is over. */
  async advance(snapshot: LaneSnapshot): Promise<boolean> {
    const { operation } = snapshot;
    this.lookAgainAt = undefined;
    if (snapshot.faulted) return this.#fail("The session's store failed. The run goes on once it is back.");
    if (snapshot.setAside)
      return this.#fail(
        "This chat is set aside, because it kept stopping the server. Your messages are kept, and are answered once it is continued.",
      );
    if (!this.#runId && "sendId" in this.#start) {
      const queued = [...snapshot.queues.followUp, ...snapshot.queues.steer];
      if (queued.some(({ entryId }) => entryId === this.#lastId)) return this.#waitInQueue(operation);
      const address = addresses.send(this.#start.sendId);
      const record = await this.#read((session) => session.getValue(address, this.#context));
      if (record?.cancelled) return this.#end({ type: "abort" });
      this.#runId = record?.runId;
    }
    const runId = this.#runId;
    if (!runId) return false;

    if (operation?.id !== runId) {
      const result = await this.#read((session) => readResult(session, runId, this.#context));
      if (!result) return false;
      await this.#catchUp(result.tipId, snapshot.transcript);
      this.result = result;
      return this.#end(lastChunk(result));
    }
    if (!(await this.#catchUp(snapshot.tipId, snapshot.transcript))) return false;
    if (operation.streamingMessage) this.writer.streaming(operation.streamingMessage);
    this.writer.running(operation);
    if (operation.status === "blocked") return this.#fail(whyBlocked(operation));
    if (operation.status === "running" || operation.streamingMessage) return false;
    const outage = outageNotice(operation);
    if (outage) return this.#fail(outage);

    const pause = await this.#read((session) => readPause(session, runId, this.#context));
    if (!pause || !(await this.#catchUp(pause.tipId, snapshot.transcript))) return false;
    if (this.#sitsThrough(pause)) return false;
    await this.#questions.showPaused(pause.lanes);
    showWaits(this.writer, pause);
    return this.#end({ type: "finish", finishReason: "tool-calls" });
  }

  async #waitInQueue(operation: OperationSnapshot | null): Promise<boolean> {
    if (operation?.status === "blocked") return this.#fail(`The message is queued. ${whyBlocked(operation)}`);
    if (!operation || operation.status === "running" || operation.streamingMessage) return false;
    const outage = outageNotice(operation);
    if (outage) return this.#fail(`The message is queued. ${outage}`);
    const pause = await this.#read((session) => readPause(session, operation.id, this.#context));
    if (!pause || this.#sitsThrough(pause)) return false;
    return this.#fail(
      pause.approvals.length > 0
        ? "The message is queued behind a tool call that waits for approval. Approve or deny that."
        : `The message is queued behind a ${pause.batch ? "tool call" : "run"} that is waiting. It is answered once that has ended.`,
    );
  }

  /** A result or a signal often comes within seconds, and the chat should then just go on. */
  #sitsThrough(pause: Pause): boolean {
    const at = pause.batch?.responseId ?? pause.tipId;
    const now = Date.now();
    if (this.#patience?.at !== at) this.#patience = { at, endsAt: now + this.#waitMs };
    const { endsAt } = this.#patience;
    if (now < endsAt && mayEndBy(pause, endsAt)) this.lookAgainAt = endsAt;
    return this.lookAgainAt !== undefined;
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
    for (const entry of entries) this.writer.entry(entry);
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
    if (this.#start.isReplay) await this.#questions.showBackground();
    this.writer.end(last);
    return true;
  }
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

/** Nobody should watch a spinner for minutes. The run goes on, and a chat that reconnects follows it again. */
function outageNotice({ waits = [] }: OperationSnapshot): string | undefined {
  const wait = waits.find((each) => each.kind === "retry" && each.giveUpAt !== undefined);
  if (wait?.until === undefined) return undefined;
  const time = new Date(wait.until).toISOString();
  return `The model's provider is down or busy. The run is waiting, and tries again at ${time}.`;
}

function whyBlocked({ missing }: OperationSnapshot): string {
  const names = [missing?.model ?? [], missing?.tools ?? []].flat().join(", ");
  return `The run is blocked, because the server lacks ${names}. Register that, or abort the run.`;
}
