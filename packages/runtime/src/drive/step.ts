// A step of a drive has two parts. Preparing it may call the application's code: a hook, a schema, a callback.
// Committing it applies a transition. Preparation is a generator that yields each such call and does not make it.
// So the same preparation can be run to its end off the mutation line, or tried within a commit that is being
// planned. There it is dropped at its first call, having done nothing, and the drive begins it again after the commit.
import type { Transaction } from "../commit/committer.ts";

/** A transition that is ready to be applied. */
export interface Step {
  /** What a manual drive calls it. */
  readonly name: string;
  /** It promises an effect, so it is not taken once the effect gate is closed. */
  readonly intends?: boolean;
  plan(tx: Transaction): void;
}

/** Works something out. Up to its first effect it must change nothing. */
export type Preparation<T> = Generator<() => Promise<unknown>, T, unknown>;

/** Within a preparation: does something that cannot be done on the mutation line. */
export function* effect<T>(run: () => Promise<T>): Preparation<T> {
  return (yield run) as T;
}

/** Runs a preparation to its end, with its effects. */
export async function withEffects<T>(preparation: Preparation<T>): Promise<T> {
  let next = preparation.next();
  while (!next.done) {
    next = await next.value().then(
      (value) => preparation.next(value),
      (error: unknown) => preparation.throw(error),
    );
  }
  return next.value;
}

/** What a preparation gives, if it needs no effect. */
export function withoutEffects<T>(preparation: Preparation<T>): T | undefined {
  const next = preparation.next();
  return next.done ? next.value : undefined;
}
