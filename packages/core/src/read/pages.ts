import type { Context } from "@keelson/session";

/** A page that is shown ends with the item that brings it to this size. */
export const PAGE_BYTES = 8 * 1024 * 1024;

/** The items of a walk, until whoever asked for them has gone. */
export async function* whileWanted<T>(items: AsyncIterable<T>, { abortSignal }: Context): AsyncIterable<T> {
  for await (const item of items) {
    abortSignal?.throwIfAborted();
    yield item;
  }
}

/** A copy of a text that was cut from a longer one, which it would otherwise keep alive. */
export function detached(text: string): string {
  return structuredClone(text);
}
