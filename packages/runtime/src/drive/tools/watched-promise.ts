// A wait must count only while its tool awaits it. Otherwise one that is put aside for later would stop the tool too
// soon, and the loser of a race would swallow the next signal. An ordinary promise cannot tell, but the language fixes
// what is done to one. `await` reads its `constructor`. `Promise.race` and its kin read that too and then call `then`,
// with functions of the engine's own that decide the contest and do nothing when they are called again.
//
// A wait that is wrongly taken for unwanted would hang its tool. So whatever else asks for the value counts as awaiting it.

/** Whether code goes on when a promise settles, would have but for a race that is decided, or has never asked. */
type Interest = "awaited" | "lost" | "none";

/** What one call of `then` has attached. */
interface Follower {
  readonly next: WatchedPromise<unknown>;
  readonly wantsValue: boolean;
  /** Its callbacks, if they are those of a contest. */
  readonly deciders: readonly object[];
}

/** The deciders that have been called. */
const called = new WeakSet<object>();

/** A promise that knows whether anything still waits for it. Its owner settles it. */
export class WatchedPromise<T> extends Promise<T> {
  readonly #resolve: (value: T) => void;
  readonly #reject: (error: unknown) => void;
  readonly #onUse: (() => void) | undefined;
  #awaits = 0;
  /** The last thing done to it was to read its `constructor`. */
  #wasJustRead = false;
  #hasLost = false;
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
  constructor(onUse?: () => void) {
    let settlers!: [(value: T) => void, (error: unknown) => void];
    super((...both) => {
      settlers = both;
    });
    [this.#resolve, this.#reject] = settlers;
    this.#onUse = onUse;
  }

  static resolveWith<T>(promise: WatchedPromise<T>, value: T): void {
    promise.#resolve(value);
  }

  /** A tool need not await the promise, so this does not take the process down. */
  static rejectWith(promise: WatchedPromise<unknown>, error: unknown): void {
    void promise.catch(() => {});
    promise.#reject(error);
  }

  get isAwaited(): boolean {
    return this.#interest() === "awaited";
  }

  // biome-ignore lint/suspicious/noThenProperty: it is a promise.
  override then<Value = T, Recovery = never>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Recovery | PromiseLike<Recovery>) | null,
  ): Promise<Value | Recovery> {
    const isContest = this.#wasJustRead && isEnginesOwn(onValue) && isEnginesOwn(onError);
    const awaits = this.#awaits - (isContest ? 1 : 0);
    // This reads `constructor` once more.
    const result = isContest ? super.then(noting(onValue), noting(onError)) : super.then(onValue, onError);
    this.#awaits = awaits;
    this.#wasJustRead = false;
    const next = new WatchedPromise<unknown>(this.#onUse);
    result.then(next.#resolve, next.#reject);
    this.#followers.push({ next, wantsValue: !!onValue, deciders: isContest ? [onValue, onError] : [] });
    return next as Promise<Value | Recovery>;
  }

  #interest(): Interest {
    const open = this.#followers.filter(({ deciders }) => !deciders.some((each) => called.has(each)));
    this.#hasLost ||= open.length < this.#followers.length;
    this.#followers = open;
    const interests = open.map(({ next, wantsValue }) => {
      const interest = next.#interest();
      return interest === "none" && wantsValue ? "awaited" : interest;
    });
    if (this.#awaits > 0 || interests.includes("awaited")) return "awaited";
    return this.#hasLost || interests.includes("lost") ? "lost" : "none";
  }

  #noteRead(): void {
    this.#awaits++;
    this.#wasJustRead = true;
    this.#onUse?.();
  }
}

/** A callback of the tool's, or of its compiler's, may be called many times and still be waiting. */
function isEnginesOwn<Callback>(callback: Callback): callback is NonNullable<Callback> {
  return (
    typeof callback === "function" &&
    callback.name === "" &&
    Function.prototype.toString.call(callback).endsWith("{ [native code] }")
  );
}

function noting<Given, Result>(callback: (given: Given) => Result): (given: Given) => Result {
  return (given) => {
    called.add(callback);
    return callback(given);
  };
}
