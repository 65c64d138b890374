// Follows a replay through its recording: which recorded turn and calls the present ones stand for, and where the two
// first part.
import type { OperationResult } from "@keelson/core";
import type { AssistantMessage, Entry, ToolCall } from "@keelson/session";
import { callKey, compareEnding, compareResponse, describeResponse, type Finding } from "./compare.ts";
import { callsOf, type RecordedCall, type Recording } from "./recording.ts";
import { describeEnding, type ReplayDifference } from "./report.ts";

/** A call of the present turn. */
export interface PlayedCall {
  readonly block: ToolCall;
  /** Counted from 1. */
  readonly number: number;
  /** There is none if a live model has made a call that the run never made. */
  readonly recorded: RecordedCall | undefined;
}

/** What is to join the history after a turn. */
export interface Inputs {
  readonly entries: readonly Entry[];
  /** Whether the model answered them. */
  readonly answered: boolean;
}

/** Judges one replay. It performs nothing. */
export class Referee {
  difference: ReplayDifference | undefined;
  turns = 0;
  calls = 0;
  /** The calls of the present turn. */
  batch: readonly PlayedCall[] = [];
  readonly #recording: Recording;
  readonly #live: boolean;
  /** Each recorded call answers one call that is the same, in any turn. The earliest is last. */
  readonly #unused = new Map<string, RecordedCall[]>();
  /** How many recorded turns have been played or passed over, and how many of them have given their inputs. */
  #played = 0;
  #fed = 0;
  /** Where the first difference is among its turn's calls, and the first call of this turn that stops the replay. */
  #differsAt = { turn: Number.POSITIVE_INFINITY, call: 0 };
  #stopsAt = Number.POSITIVE_INFINITY;

  constructor(recording: Recording, live: boolean) {
    this.#recording = recording;
    this.#live = live;
    for (const call of recording.turns.flatMap(({ calls }) => calls).reverse()) {
      const key = callKey(call.block);
      const same = this.#unused.get(key) ?? [];
      this.#unused.set(key, same);
      same.push(call);
    }
  }

  /** The recorded response that comes next. */
  get nextResponse(): AssistantMessage | undefined {
    return this.#recording.turns[this.#played]?.response;
  }

  /** Whether the replay has stopped, or has come to where the run was aborted. */
  get isOver(): boolean {
    const isAborted = !this.nextResponse && this.#recording.result.kind === "aborted";
    return isAborted || this.stopsBefore(Number.POSITIVE_INFINITY);
  }

  /** Whether a request can be answered. A live model may get further than the recording. */
  get mayAsk(): boolean {
    return this.#live || this.nextResponse !== undefined;
  }

  /** Whether an earlier call of this turn has stopped the replay. */
  stopsBefore(callNumber: number): boolean {
    return this.#stopsAt < callNumber;
  }

  /** Takes in a response, and pairs its calls with recorded ones. */
  beginTurn(response: AssistantMessage, comparesText: boolean): void {
    const { turns, result } = this.#recording;
    const blocks = callsOf(response);
    const expected = turns[this.#played];
    this.turns++;
    this.calls += blocks.length;
    this.batch = blocks.map((block, at) => ({
      block,
      number: at + 1,
      recorded: this.#unused.get(callKey(block))?.pop(),
    }));
    if (!expected) {
      const message = "The model goes on where the run had ended.";
      this.#note({
        kind: "response",
        message,
        recorded: describeEnding(result),
        now: describeResponse(response),
      });
    } else if (this.#live && (comparesText || blocks.length + expected.calls.length > 0)) {
      this.#note(compareResponse(expected.response, response));
    }
    // A live model may take more turns or fewer. A message that followed an answer then still follows one.
    if (blocks.length > 0 && !expected?.calls.length) return;
    if (blocks.length === 0) while (turns[this.#played]?.calls.length) this.#played++;
    this.#played = Math.min(this.#played + 1, turns.length);
  }

  /** What came after the recorded turns that have been played since the last call of this. */
  takeInputs(): Inputs {
    const turns = this.#recording.turns.slice(this.#fed, this.#played);
    this.#fed = this.#played;
    const entries = turns.flatMap(({ inputs }) => inputs);
    return { entries, answered: turns.at(-1)?.calls.length === 0 && this.nextResponse !== undefined };
  }

  /** Notes what has become of a call. Recorded responses would no longer fit what follows, but a live model can go on. */
  judge({ number, block }: PlayedCall, finding: Finding | undefined): void {
    if (!finding) return;
    const { within, ...rest } = finding;
    this.#note(within ? finding : { ...rest, call: number, toolName: block.name }, number);
    if (!this.#live) this.stop(number);
  }

  /** Ends the replay with the present turn. */
  stop(callNumber: number): void {
    this.#stopsAt = Math.min(this.#stopsAt, callNumber);
  }

  /**
   * Judges the replay's end.
   * @param now It is left out if the replay was ended before a request.
   * @param checksOutput Whether the replay has the schema of a typed run.
   */
  end(now: OperationResult | undefined, checksOutput: boolean): void {
    const { result } = this.#recording;
    const next = this.nextResponse;
    const differ = (message: string, recorded: string, now: string) =>
      this.#note({ kind: "ending", message, recorded, now }, Number.POSITIVE_INFINITY);
    if (!now) {
      if (result.kind === "completed") differ("The run goes on.", "completed", "asks the model again");
    } else if (next) {
      differ("The run ends sooner.", `the model ${describeResponse(next)}`, describeEnding(now));
    } else {
      this.#note(compareEnding(result, now, checksOutput), Number.POSITIVE_INFINITY);
    }
  }

  /** A turn's calls are judged as they finish, and the first difference is the first in their order. */
  #note(finding: Finding | undefined, call = 0): void {
    const { turns: turn } = this;
    const earlier = this.#differsAt;
    if (!finding || earlier.turn < turn || (earlier.turn === turn && earlier.call <= call)) return;
    this.#differsAt = { turn, call };
    this.difference = { turn: Math.max(turn, 1), ...finding };
  }
}
