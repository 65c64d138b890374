// A wait must count only while its tool awaits it. Otherwise one that is put aside for later would stop the tool too
// soon, and the loser of a race would swallow the next signal. An ordinary promise cannot tell, but the language fixes
// what is done to one. `await` reads its `constructor`. `Promise.race` and its kin read that too and then call `then`,
// and they give all the contestants the one function that decides the contest.

/** What one call of `then` has attached. */
interface Follower {
  readonly next: WatchedPromise<unknown>;
  readonly wantsValue: boolean;
  /** Its callbacks, if they may be those of a contest. */
  readonly deciders: readonly object[];
}

/** The callbacks that have been called. */
const called = new WeakSet<object>();

/** A promise that knows whether anything still waits for it. */
export class WatchedPromise<T> extends Promise<T> {
  readonly #onUse: (() => void) | undefined;
  #awaits = 0;
  /** The last thing done to it was to read its `constructor`. */
  #wasJustRead = false;
  #isUsed = false;
  #followers: Follower[] = [];

  static {
    // As it claims to be a plain promise, a race uses this very object and not a copy.
    Object.defineProperty(WatchedPromise.prototype, "constructor", {
      get(this: object) {
        if (#awaits in this) this.#noteRead();
        return Promise;
      },
    });
  }

  /** @param onUse Called whenever it, or a promise that `then` made from it, is awaited or followed. */
  constructor(source: Promise<T>, onUse?: () => void) {
    super((resolve, reject) => void source.then(resolve, reject));
    this.#onUse = onUse;
  }

  /** One that a tool need not await: its rejection does not take the process down. */
  static of<T>(source: Promise<T>, onUse?: () => void): WatchedPromise<T> {
    let isHandedOut = false;
    const promise = new WatchedPromise(source, onUse && (() => isHandedOut && onUse()));
    void promise.catch(() => {});
    isHandedOut = true;
    return promise;
  }

  /** Whether some code goes on when it settles. A race that is decided no longer does. */
  get isAwaited(): boolean {
    this.#followers = this.#followers.filter(({ deciders }) => !deciders.some((each) => called.has(each)));
    return (
      this.#awaits > 0 ||
      this.#followers.some(({ next, wantsValue }) => (next.#isUsed ? next.isAwaited : wantsValue))
    );
  }

  // biome-ignore lint/suspicious/noThenProperty: it is a promise.
  override then<Value = T, Recovery = never>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Recovery | PromiseLike<Recovery>) | null,
  ): Promise<Value | Recovery> {
    const isContest = this.#wasJustRead && !!onValue && !!onError;
    const awaits = this.#awaits - (isContest ? 1 : 0);
    // This reads `constructor` once more.
    const result = isContest ? super.then(noting(onValue), noting(onError)) : super.then(onValue, onError);
    this.#awaits = awaits;
    this.#wasJustRead = false;
    const next = new WatchedPromise(result, this.#onUse);
    this.#followers.push({ next, wantsValue: !!onValue, deciders: isContest ? [onValue, onError] : [] });
    return next;
  }

  #noteRead(): void {
    this.#awaits++;
    this.#wasJustRead = this.#isUsed = true;
    this.#onUse?.();
  }
}

function noting<Given, Result>(callback: (given: Given) => Result): (given: Given) => Result {
  return (given) => {
    called.add(callback);
    return callback(given);
  };
}
