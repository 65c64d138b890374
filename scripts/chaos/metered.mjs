// The part of the chaos run that is under quotas. Each of its sessions gets one message, which takes one request.
import { setTimeout } from "node:timers/promises";
import { describeQuotas, judgeQuotas, MINUTE_MS } from "./verify-quotas.mjs";

/**
 * `capped` spends all of its budget. With `roomy` it asks for a little more than the provider takes in a minute, so the
 * last runs wait for the first to be a minute old.
 */
export const QUOTAS = {
  requestsPerMinute: 90,
  tenants: {
    capped: { sessions: 64, requestsEach: 1, per: "month", cents: 32 },
    roomy: { sessions: 64, requestsEach: 1, per: "day", cents: 200 },
  },
};
/** A budget may be passed by the requests under way, so more senders would prove less. */
const SENDERS = 8;
const INTERVAL_MS = 150;

/** The tenants take turns, at a pace that spreads them over several faults. */
export async function playMetered(traffic) {
  const start = Date.now();
  const queue = Object.entries(QUOTAS.tenants)
    .flatMap(([tenant, { sessions }]) => Array.from({ length: sessions }, (_, index) => ({ tenant, index })))
    .sort((a, b) => a.index - b.index)
    .entries();
  const sender = async () => {
    for (const [turn, { tenant, index }] of queue) {
      await setTimeout(Math.max(0, start + turn * INTERVAL_MS - Date.now()));
      await traffic.sendMetered(`${tenant}/${index}`);
    }
  };
  await Promise.all(Array.from({ length: SENDERS }, sender));
}

/** Judges by the provider's bill and the senders' answers. */
export function judgeMetered(metered, log) {
  const requests = log.filter(({ type }) => type === "billed").sort((a, b) => a.at - b.at);
  const isInFirstMinute = (at) => at < requests[0].at + MINUTE_MS;
  const run = {
    requests,
    runs: metered.map(({ text, answer }) => ({ sessionId: text, status: answer.kind, error: answer.error })),
    sentAt: Math.max(...metered.map(({ takenAt }) => takenAt).filter(isInFirstMinute)),
  };
  // A session that a fault takes a request from is opened again.
  const openings = log.filter(({ type, at }) => type === "opened" && isInFirstMinute(at));
  const lost = openings.length - new Set(openings.map(({ message }) => message)).size;
  return {
    lines: [...describeQuotas(QUOTAS, run), `faults can have taken ${lost} requests from the quotas`],
    violations: judgeQuotas(QUOTAS, run, { lost, atOnce: SENDERS }),
  };
}
