import { usageOf } from "@keelson/session";

/** An export as 0.1.0 laid it out: with no index, and with each part of an open operation as a value of its own. */
export async function inFormat1(exported) {
  const [records, parts] = [[], []];
  const apart = (part, key, value) =>
    parts.push({ type: "set", namespace: `keelson.op.${part}`, key, value });
  const recaptured = new Set();
  for await (const record of exported) {
    const { namespace, key } = record;
    if (namespace === "keelson.lane") {
      const { tally, queued: _, ...value } = record.value;
      if (tally)
        apart("tally", value.operationId, { ...tally, usage: usageOf(tally.usage), stretch: undefined });
      records.push({ ...record, value });
    } else if (namespace === "keelson.op.meta") {
      const { capture, ...value } = record.value;
      apart("capture", key, capture);
      records.push({ ...record, value });
    } else if (namespace === "keelson.op.state") {
      const { firstCall, ...value } = record.value;
      if (firstCall) apart("call", `${value.responseId}/0`, firstCall);
      records.push({ ...record, value });
    } else if (namespace !== "keelson.index") {
      if (namespace === "keelson.op.capture") recaptured.add(key);
      records.push(record);
    }
  }
  let seq = Math.max(...records.map((record) => record.seq));
  const added = parts.filter(
    ({ namespace, key }) => namespace !== "keelson.op.capture" || !recaptured.has(key),
  );
  return [...records, ...added.map((part) => ({ ...part, seq: ++seq }))];
}
