import type { Context } from "@keelson/session";

interface Waiter<T> {
  readonly wants: (value: T) => boolean;
  readonly resolve: (value: T | Promise<T>) => void;
  readonly reject: (error: unknown) => void;
}

/** Callers that wait for a value. Each can stop waiting through its own context, which touches no other. */
export class Waiters<T> {
  readonly #waiting = new Set<Waiter<T>>();
  #failure: { readonly error: unknown } | undefined;

  async wait({ abortSignal }: Context, wants: (value: T) => boolean = () => true): Promise<T> {
    if (this.#failure) throw this.#failure.error;
    abortSignal?.throwIfAborted();
    let leave = () => {};
    try {
      return await new Promise<T>((resolve, reject) => {
        const waiter = { wants, resolve, reject };
        leave = () => {
          this.#waiting.delete(waiter);
          reject(abortSignal?.reason);
        };
        this.#waiting.add(waiter);
        abortSignal?.addEventListener("abort", leave);
      });
    } finally {
      abortSignal?.removeEventListener("abort", leave);
    }
  }

  /** Gives `value` to those who want it, once `after` is done. */
  notify(value: T, after?: Promise<void>): void {
    for (const waiter of this.#waiting) {
      if (!waiter.wants(value)) continue;
      this.#waiting.delete(waiter);
      waiter.resolve(after ? after.then(() => value) : value);
    }
  }

  /** Rejects those who wait now or later. */
  fail(error: unknown): void {
    this.#failure ??= { error };
    for (const waiter of this.#waiting) waiter.reject(error);
    this.#waiting.clear();
  }
}
