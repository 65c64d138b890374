import { admit } from "@keelson/core/internal";

export const SECOND = 1000;
export const NOW = Date.UTC(2026, 0, 15, 12);
export const ESTIMATE = { requests: 1, tokens: 100, costUsd: 0.5 };

export const quota = (limits, key = "q") => ({ key, per: "minute", onReach: "wait", ...limits });

/** An amount from so many seconds ago. */
export const ago = (seconds, amount = {}) => ({
  requests: 1,
  tokens: 0,
  costUsd: 0,
  ...amount,
  at: NOW - seconds * SECOND,
});

export const counter = (more = {}) => ({ open: [], used: [], ...more });

/** So many requests are used, until 40 seconds from now. */
export const using = (requests, ...lines) => counter({ used: [ago(20, { requests })], lines });

/** A line whose runs have the numbers from 100. */
export const line = (name, length, more = {}) => ({
  name,
  drawn: 100 + length,
  served: 100,
  passed: 100,
  looksAt: NOW + 10 * SECOND,
  spare: 0,
  misses: 0,
  ...more,
});

export const place = (name, number, key = "q") => ({ key, per: "minute", line: name, number });

/** A run asks one quota. */
export function ask(limits, stored, ...places) {
  const { result, set } = admit([quota(limits)], [stored], NOW, ESTIMATE, places);
  return { result, stored: set[0], lines: set[0]?.value.lines };
}
