import { addresses, type Frame, pushFrame } from "@keelson/core/internal";
import { type AssistantMessage, write } from "@keelson/session";
import { commit, type Transaction } from "../commit/committer.ts";
import type { Drive } from "./drive.ts";

/** Short enough that, with its commit, storage is at most 50 ms behind the stream. */
const FLUSH_DELAY_MS = 40;

/** Shows a response's frames to listeners one by one, and stores them in merged batches without holding it up. */
export class FrameLog {
  /** Says when the direct listeners have heard the latest frame. */
  delivery: Promise<void> | undefined;
  readonly #drive: Drive;
  readonly #responseId: string;
  readonly #blank: AssistantMessage;
  /** `after_response` may change or withhold the text, so none of it is shown or stored before that has run. */
  readonly #hidden: boolean;
  #buffer: Frame[] = [];
  #cancelFlush: (() => void) | undefined;
  #stored = false;

  constructor(drive: Drive, responseId: string, blank: AssistantMessage) {
    this.#drive = drive;
    this.#responseId = responseId;
    this.#blank = blank;
    this.#hidden = drive.shared.hooks.has("after_response");
  }

  readonly add = (frame: Frame): void => {
    if (this.#hidden) return;
    const { lane, context, effects } = this.#drive;
    if (lane.frames.length === 0)
      this.delivery = lane.emit({ type: "message_start", message: this.#blank }, context);
    pushFrame(lane.frames, frame);
    pushFrame(this.#buffer, frame);
    this.delivery = lane.emit({ type: "message_update", frame }, context) ?? this.delivery;
    this.#cancelFlush ??= effects.setTimer(this.#flush, FLUSH_DELAY_MS);
  };

  /** Called in the job that settles the response, so that no flush lands after it. Says whether any did before. */
  close(): boolean {
    this.#cancelFlush?.();
    this.#buffer = [];
    return this.#stored;
  }

  readonly #flush = (): void => {
    const { lane, context } = this.#drive;
    const store = (tx: Transaction) => {
      this.#cancelFlush = undefined;
      if (this.#buffer.length === 0) return;
      tx.write(write.append(addresses.frames(this.#responseId), this.#buffer));
      this.#buffer = [];
      this.#stored = true;
    };
    const flushed = commit(lane, context, store, true);
    // A failed commit has faulted the harness, which is how the drive hears of it.
    flushed.catch(() => {});
  };
}
