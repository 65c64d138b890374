let moments = 0;

/** A number above every earlier one. It orders a script's requests and a trial's commits, as no fake clock can. */
export const nextMoment = () => ++moments;

interface Given<Request> {
  readonly request: Request;
  readonly index: number;
  readonly moment: number;
  failed: boolean;
  isLost: boolean;
}

/** Hands out the positions of a script in order, and after a crash gives a lost reply's position again. */
export class ScriptCursor<Request> {
  readonly #describe: (request: Request) => string;
  readonly #given: Given<Request>[] = [];
  #next = 0;
  #hasCrashed = false;

  /** @param describe Gives the same text for a request that is made again. It is called only after a crash. */
  constructor(describe: (request: Request) => string) {
    this.#describe = describe;
  }

  /** The position for this request. Setting `failed` has a repeat of the request move on to the next. */
  take(request: Request): { readonly index: number; failed: boolean } {
    const index = this.#lostIndex(request) ?? this.#next++;
    const given = { request, index, moment: nextMoment(), failed: false, isLost: false };
    this.#given.push(given);
    return given;
  }

  /** Notes a crash that left a request pending since this moment. What was given before then is not its reply. */
  crashed(pendingSince: number): void {
    this.#hasCrashed = true;
    for (const given of this.#given) given.isLost ||= given.moment > pendingSince;
  }

  #lostIndex(request: Request): number | undefined {
    if (!this.#hasCrashed) return undefined;
    const text = this.#describe(request);
    const earlier = this.#given.findLast((given) => this.#describe(given.request) === text);
    return earlier?.isLost && !earlier.failed ? earlier.index : undefined;
  }
}

/** The cursors of each scripted port. */
export const cursorsOf = new WeakMap<object, readonly Pick<ScriptCursor<never>, "crashed">[]>();
