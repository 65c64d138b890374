import { expect } from "vitest";

/** What the shop must have done when the ticket is closed, in order. */
export const EFFECTS = [
  "invoice 7",
  "tell customer Did order 7 arrive whole?",
  "tell manager Refund 4500 cents for order 7?",
  "refund 7 1500",
  "tell customer Refunded 1500 cents. Is all well now?",
];

/** What a shop has done, given each call to it as `[key, text]`. It acts once for each key, and a repeat must not differ. */
export function effectsOf(attempts) {
  const effects = new Map();
  for (const [key, text] of attempts) {
    const id = `${text.split(" ")[0]} ${key}`;
    expect(text).toBe(effects.get(id) ?? text);
    effects.set(id, text);
  }
  return [...effects.values()];
}

/** How often each of `EFFECTS` was asked for. */
export const countsOf = (attempts) =>
  EFFECTS.map((effect) => attempts.filter(([, text]) => text === effect).length);
