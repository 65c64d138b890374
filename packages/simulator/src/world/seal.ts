// A host orders sessions by the keys of their rows, which hold random ids, and paces its polls by the real time that
// they took. Either would let a seed tell two stories.
import { newId } from "@keelson/session";
import { Random } from "./random.ts";
import type { World } from "./world.ts";

/** Makes the platform's time and chance the world's. Returns a function that gives them back. */
export function seal(world: World) {
  // A stream of their own, so that one id more or less leaves the rest of a story as it was.
  const ids = new Random(~world.seed);
  const startedAt = world.now;
  const hex = (digits: number) =>
    ids
      .between(0, 16 ** digits - 1)
      .toString(16)
      .padStart(digits, "0");
  emptyIdPool();
  const restores = [
    replace(Date, "now", () => world.now),
    replace(performance, "now", () => world.now - startedAt),
    replace(globalThis, "setTimeout", (callback: () => void, delayMs = 0) => world.after(delayMs, callback)),
    replace(globalThis, "clearTimeout", (cancel?: () => void) => cancel?.()),
    replace(crypto, "randomUUID", () => `${hex(8)}-${hex(4)}-4${hex(3)}-8${hex(3)}-${hex(8)}${hex(4)}`),
    replace(crypto, "getRandomValues", (bytes: Uint8Array) => {
      for (let at = 0; at < bytes.length; at++) bytes[at] = ids.between(0, 255);
      return bytes;
    }),
  ];
  return () => {
    for (const restore of restores) restore();
  };
}

/** `newId` draws from a pool of random bytes, which an earlier run has left part used. */
function emptyIdPool() {
  let fills = 0;
  // No zero is thrown away, so each id takes the same share of such a pool, and the second fill says how many it holds.
  const restore = replace(crypto, "getRandomValues", (bytes: Uint8Array) => {
    fills++;
    return bytes.fill(0);
  });
  let idsInPool = 0;
  while (fills < 1) newId();
  for (; fills < 2; idsInPool++) newId();
  while (--idsInPool > 0) newId();
  restore();
}

function replace(target: object, name: string, value: unknown) {
  const own = Object.getOwnPropertyDescriptor(target, name);
  Object.defineProperty(target, name, { value, configurable: true, writable: true });
  return () => (own ? Object.defineProperty(target, name, own) : Reflect.deleteProperty(target, name));
}
