import { messageText } from "keelson";

const TAKEOVER_LIMIT_MS = 30_000;

const countBy = (items, keyOf) => {
  const counts = new Map();
  for (const key of items.map(keyOf)) counts.set(key, (counts.get(key) ?? 0) + 1);
  return counts;
};

/**
 * The promises that a finished run has broken, one line each.
 * @param sessions By id: the `sent` messages in order, each with the `answer` that its sender got, and the stored
 *   `entries` and `runIds`.
 * @param log What the workers did to the outside.
 * @param metered The messages under quotas, whose sessions are not among `sessions`.
 */
export function findViolations(sessions, log, metered = []) {
  const violations = [];
  const ofType = (type) => log.filter((record) => record.type === type);
  const charges = countBy(ofType("charge"), ({ message }) => message);
  const delivered = countBy(ofType("result"), ({ runId }) => runId);

  for (const [id, { sent, entries, runIds }] of sessions) {
    const messages = entries.map(({ message }) => message);
    const dialogue = messages.filter(({ role, stopReason }) => role === "user" || stopReason === "stop");
    const found = dialogue.map(messageText).join(" | ");
    const expected = sent.flatMap(({ text }) => [text, `answer to ${text}`]).join(" | ");
    if (found !== expected) violations.push(`${id}: expected "${expected}", found "${found}"`);

    const chargeResults = messages.filter(
      ({ role, toolName }) => role === "toolResult" && toolName === "charge",
    );
    for (const [index, { text, answer }] of sent.entries()) {
      const runs = charges.get(text) ?? 0;
      if (runs > 1) violations.push(`${text}: its never tool ran ${runs} times`);
      if (runs === 0 && !chargeResults[index]?.isError)
        violations.push(`${text}: a tool that never ran has no error`);
      if (answer?.kind !== "completed") violations.push(`${text}: its sender got ${JSON.stringify(answer)}`);
      else if (!runIds.includes(answer.runId))
        violations.push(`${text}: its sender got a run that is not stored`);
    }
    for (const runId of runIds)
      if (!delivered.has(runId)) violations.push(`${id}: no onResult for run ${runId}`);
  }
  const stored = new Set([...sessions.values()].flatMap(({ runIds }) => runIds));
  for (const { text, answer } of metered) {
    stored.add(answer.runId);
    if (!delivered.has(answer.runId)) violations.push(`${text}: no onResult for run ${answer.runId}`);
  }
  for (const runId of delivered.keys()) {
    if (!stored.has(runId)) violations.push(`onResult got run ${runId}, which is not stored`);
  }
  return violations;
}

/** Sessions move on in time, and a worker that was only paused or cut off takes up new work. */
export function* findFaultViolations(faults, log) {
  for (const { name, worker, at, endedAt } of faults) {
    if (!worker) continue;
    if (endedAt - at > TAKEOVER_LIMIT_MS) yield `${name}: sessions stood still for ${endedAt - at} ms`;
    const worksAgain = (record) =>
      record.type === "charge" && record.worker === worker && record.at > endedAt;
    if (name !== "SIGKILL" && !log.some(worksAgain)) yield `${name}: ${worker} never worked again`;
  }
}
