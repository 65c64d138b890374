/** Hands out the positions of a script in order, and after a crash gives a lost reply's position again. */
export class ScriptCursor<Request> {
  readonly #describe: (request: Request) => string;
  readonly #given: { readonly request: Request; readonly index: number; failed: boolean }[] = [];
  #next = 0;
  #givenBeforeCrash = 0;

  /** @param describe Gives the same text for a request that is made again. It is called only after a crash. */
  constructor(describe: (request: Request) => string) {
    this.#describe = describe;
  }

  /** The position for this request. Setting `failed` has a repeat of the request move on to the next. */
  take(request: Request): { readonly index: number; failed: boolean } {
    const given = { request, index: this.#lostIndex(request) ?? this.#next++, failed: false };
    this.#given.push(given);
    return given;
  }

  /** Notes a crash that came while a request was in flight. */
  crashed(): void {
    this.#givenBeforeCrash = this.#given.length;
  }

  #lostIndex(request: Request): number | undefined {
    if (this.#givenBeforeCrash === 0) return undefined;
    const text = this.#describe(request);
    const at = this.#given.findLastIndex((given) => this.#describe(given.request) === text);
    const earlier = this.#given[at];
    return earlier && at < this.#givenBeforeCrash && !earlier.failed ? earlier.index : undefined;
  }
}

/** The cursors of each scripted port. */
export const cursorsOf = new WeakMap<object, readonly Pick<ScriptCursor<never>, "crashed">[]>();
