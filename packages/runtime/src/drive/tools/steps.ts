// `call.step`. Its result is a memo. Its failure is stored only if the tool goes on to wait, since the next entry must
// then fail in the same place, or it would repeat the step's effect and could take another path.
import { errorMessage, InvalidInput, type JsonValue, spellOutJson } from "@keelson/session";
import type { Transaction } from "../../commit/committer.ts";
import { checkMemoName, type Memos, WAIT_MEMO } from "./memos.ts";
import type { ToolEntry } from "./tool-entry.ts";
import { WatchedPromise } from "./watched-promise.ts";

const FAILED = `${WAIT_MEMO}failed/`;
const MAX_FIELD_CHARS = 8000;

/** What a step threw, and its place among the call's outcomes. */
type Failure<Thrown = unknown> = { readonly error: Thrown; readonly place: number };
type ErrorFields = Record<string, JsonValue>;

/** What steps need of their call. */
interface StepStore {
  readonly memos: Memos;
  readonly entry: ToolEntry;
  get(name: string): unknown;
  set(name: string, value: unknown): Promise<void>;
  refuseIfEnded(): void;
}

/** The steps of one entry of a tool. */
export class Steps {
  readonly #store: StepStore;
  readonly #running = new Map<string, Promise<Failure | undefined>>();
  /** How often each step has failed in this entry. */
  readonly #failures = new Map<string, number>();
  readonly #unstored = new Map<string, Failure<ErrorFields>>();

  constructor(store: StepStore) {
    this.#store = store;
  }

  run(name: string, work: () => unknown): Promise<unknown> {
    const { entry, memos, get } = this.#store;
    const promise = new WatchedPromise();
    const refuse = (error: unknown) => WatchedPromise.rejectWith(promise, error);
    const give = (failure?: Failure) =>
      failure
        ? entry.give(promise, failure.place, () => Promise.reject(failure.error))
        : entry.give(promise, memos.seqOf(name), () => get(name));
    if (entry.hasStopped()) return promise;
    try {
      const attempt = this.#running.get(checkMemoName(name, "A step's name")) ?? this.#attempt(name, work);
      if (attempt) entry.track(() => attempt.then(give), "step").catch(refuse);
      else give();
    } catch (error) {
      refuse(error);
    }
    return promise;
  }

  /** For a commit after which the tool may stop. */
  storeFailures(tx: Transaction): void {
    for (const [memo, failure] of this.#unstored) this.#store.memos.write(tx, memo, failure);
    this.#unstored.clear();
  }

  /** Undefined if the step's result is next, and is memoised. */
  #attempt(name: string, work: () => unknown): Promise<Failure | undefined> | undefined {
    const { entry, memos } = this.#store;
    const failures = this.#failures.get(name) ?? 0;
    // A step within a step is not reached again once the outer one has its outcome.
    const memo = entry.isInStep ? undefined : `${FAILED}${failures}/${name}`;
    const hasFailed = memo !== undefined && memos.names.has(memo);
    if (!hasFailed && memos.names.has(name)) return undefined;
    this.#store.refuseIfEnded();
    const attempt = (hasFailed ? entry.track(() => this.#readFailure(memo)) : this.#work(name, work, memo))
      .then((failure) => {
        if (failure && memo) this.#failures.set(name, failures + 1);
        return failure;
      })
      .finally(() => this.#running.delete(name));
    this.#running.set(name, attempt);
    return attempt;
  }

  async #work(name: string, work: () => unknown, memo: string | undefined): Promise<Failure | undefined> {
    const { entry, set } = this.#store;
    try {
      await set(name, stepResult(name, await entry.inStep(work)));
      return undefined;
    } catch (error) {
      const place = entry.nextPlace();
      if (memo) this.#unstored.set(memo, { error: errorFields(error), place });
      return { error, place };
    }
  }

  async #readFailure(memo: string): Promise<Failure> {
    const { error, place } = (await this.#store.get(memo)) as Failure<ErrorFields>;
    return { error: Object.assign(new Error(), error), place };
  }
}

function stepResult(name: string, result: unknown): JsonValue | undefined {
  try {
    return result === undefined ? undefined : spellOutJson(result, "Its result");
  } catch (cause) {
    throw new InvalidInput(`Step ${name} did run. ${errorMessage(cause)}`, { cause });
  }
}

/** What a `catch` can tell an error by: its name, its message, and simple fields such as `code` and `status`. */
function errorFields(error: unknown): ErrorFields {
  const own = typeof error === "object" ? error : undefined;
  const { name, message } = error instanceof Error ? error : { name: "Error", message: errorMessage(error) };
  const fields: ErrorFields = {};
  for (const [key, value] of Object.entries<unknown>({ name, message, ...own })) {
    if (typeof value === "string") fields[key] = value.slice(0, MAX_FIELD_CHARS);
    else if (typeof value === "boolean" || Number.isFinite(value)) fields[key] = value as JsonValue;
  }
  return fields;
}
