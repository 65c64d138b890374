import { AsyncLocalStorage } from "node:async_hooks";

/** Marks the code that runs within one callback, until that callback settles. */
interface Scope {
  /** The bus or lane that is waiting for the callback. */
  waiter: object | undefined;
}

const scopes = new AsyncLocalStorage<Scope | undefined>();

/** Calls application code that `waiter` will wait for, so that a call back into the harness can be told apart. */
export function callWithin<T>(waiter: object, callback: () => T | PromiseLike<T>): T | Promise<T> {
  const scope: Scope = { waiter };
  const expire = () => {
    scope.waiter = undefined;
  };
  let pending = false;
  try {
    const result = scopes.run(scope, callback);
    pending = typeof (result as PromiseLike<T> | undefined)?.then === "function";
    return pending ? Promise.resolve(result).finally(expire) : (result as T);
  } finally {
    if (!pending) expire();
  }
}

/** The bus or lane that is waiting for the code that runs now, if one is. */
export function currentWaiter(): object | undefined {
  return scopes.getStore()?.waiter;
}

/** Starts work that the current callback does not wait for. */
export function detached(start: () => void): void {
  if (scopes.getStore()) scopes.run(undefined, start);
  else start();
}
