import type { Message, Usage } from "@keelson/session";
import { hasMedia, messageTokens } from "./size.ts";

/** Below this, a provider's framing of the messages would outweigh their text. */
const MIN_SAMPLE_TOKENS = 200;

/** No tokenizer is further from the estimate. A larger jump has another cause, such as new tools. */
const MAX_SCALE = 3;

/** The share by which an estimate is seldom too low. */
const ERROR = 1 / 4;

/** The size of a request's input. */
export interface InputSize {
  readonly tokens: number;
  /** How many more it may well have. */
  readonly doubt: number;
}

/** The size of an input of which no provider has counted anything. */
export function estimatedSize(tokens: number): InputSize {
  return { tokens, doubt: tokens * ERROR };
}

/** Follows the size of a growing context: what its model last reported, and an estimate of what came later. */
export class Meter {
  #reported = 0;
  #later = 0;
  /** The newest message, which is not in `#later` yet. If a report covers it next, it is never weighed. */
  #unweighed: Message | undefined;
  /** Whether the next report shows how well text is estimated: only text has followed the last. */
  #isComparable = false;
  readonly #sample = { estimated: 0, counted: 0 };

  /**
   * What an estimate is multiplied by, since the model has counted more than was estimated. It is never below 1: the
   * next text may be of another kind, and too low an estimate is the one that fails a request.
   */
  get scale(): number {
    const { estimated, counted } = this.#sample;
    return estimated === 0 ? 1 : Math.max(counted / estimated, 1);
  }

  /** Whether a provider has counted any of the context, and with it the system prompt and the tools. */
  get hasReport(): boolean {
    return this.#reported > 0;
  }

  /** Adds a message that no report covers yet. */
  add(message: Message): void {
    this.#weigh();
    this.#unweighed = message;
    this.#isComparable &&= !hasMedia(message);
  }

  /** Takes the usage of the response that was added last, which the context's own model gave. */
  report({ totalTokens, output }: Usage): void {
    // A response with nothing to send is not added.
    if (this.#unweighed?.role !== "assistant") this.#weigh();
    if (this.#isComparable) {
      const estimated = this.#later;
      const counted = totalTokens - output - this.#reported;
      if (estimated >= MIN_SAMPLE_TOKENS && counted > 0 && counted <= estimated * MAX_SCALE) {
        this.#sample.estimated += estimated;
        this.#sample.counted += counted;
      }
    }
    this.#reported = totalTokens;
    this.#later = 0;
    this.#unweighed = undefined;
    this.#isComparable = true;
  }

  /**
   * @param preamble The estimate of the system prompt and the tools, which a report covers unless they have changed.
   * @param pending The estimate of messages that are not added yet.
   */
  size(preamble: number, pending: number): InputSize {
    this.#weigh();
    const estimated = Math.ceil((this.#later + pending + (this.hasReport ? 0 : preamble)) * this.scale);
    return { tokens: this.#reported + estimated, doubt: estimated * ERROR + (this.hasReport ? preamble : 0) };
  }

  #weigh(): void {
    if (this.#unweighed) this.#later += messageTokens(this.#unweighed);
    this.#unweighed = undefined;
  }
}
