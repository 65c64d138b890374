// A step of a drive has two parts. Preparing it may call the application's code: a hook, a schema, a callback.
// Committing it applies a transition. Preparation is a generator that yields each such call and does not make it.
// So the same preparation can be run to its end off the mutation line, or tried within a commit that is being
// planned. There it is dropped at the first call that has to wait, and the drive begins it again after the commit.
import type { Transaction } from "../commit/committer.ts";

/** A transition that is ready to be applied. */
export interface Step {
  /** What a manual drive calls it. */
  readonly name: string;
  /** It promises an effect, so it is not taken once the effect gate is closed. */
  readonly intends?: boolean;
  plan(tx: Transaction): void;
}

/** A call that a preparation needs made. */
interface Effect {
  /** Gives the outcome, or a promise of it. */
  readonly run: () => unknown;
  /**
   * It only asks for a value, as of a schema or a prompt function. Nothing has to be stored before it, and it may be
   * asked again. A hook is no query: a crash must find its call or its request again, to run it once more.
   */
  readonly isQuery: boolean;
}

/** Works something out. Up to its first effect that is no query, it must change nothing. */
export type Preparation<T> = Generator<Effect, T, unknown>;

/** Within a preparation: has a call made. */
export function* effect<T>(run: () => T | Promise<T>, isQuery = false): Preparation<T> {
  return (yield { run, isQuery }) as T;
}

/**
 * Runs a preparation to its end, with its effects.
 * @param onEffect Hears of each, and whether it was a query that was answered at once.
 */
export async function withEffects<T>(
  preparation: Preparation<T>,
  onEffect?: (wasInstant: boolean) => void,
): Promise<T> {
  let next = preparation.next();
  while (!next.done) {
    let outcome: unknown;
    try {
      outcome = next.value.run();
      onEffect?.(next.value.isQuery && !(outcome instanceof Promise));
      outcome = await outcome;
    } catch (error) {
      next = preparation.throw(error);
      continue;
    }
    next = preparation.next(outcome);
  }
  return next.value;
}

/**
 * What a preparation gives, if it needs nothing but queries that answer or throw at once. One that has to wait is
 * asked again after the commit. So no answer comes from code that has read the session before that commit was in it.
 * @param mayAsk Looked at around each query, since one can abort the run.
 */
export function withoutWaiting<T>(preparation: Preparation<T>, mayAsk: () => boolean): T | undefined {
  let next = preparation.next();
  while (!next.done) {
    if (!next.value.isQuery || !mayAsk()) return undefined;
    let answer: unknown;
    try {
      answer = next.value.run();
    } catch (error) {
      if (!mayAsk()) return undefined;
      next = preparation.throw(error);
      continue;
    }
    if (answer instanceof Promise) return void answer.catch(() => {});
    if (!mayAsk()) return undefined;
    next = preparation.next(answer);
  }
  return next.value;
}
