// What the tests of redaction share.
import { addresses, planRedaction, REDACTED } from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, Session } from "@keelson/session";
import { expect } from "vitest";
import { ended, prompt, response, result, sessionOf, set, text } from "../records.ts";

export const NOW = 999;
export const NOTE = text(REDACTED);

/**
 * Redacts an entry of a session with these records, and checks that a repeat changes nothing and has the same reply.
 * It gives the entries that changed by id, without their parents, and the values that changed by name.
 */
export async function redact(records, entryId, projectors = {}) {
  const session = await sessionOf(records);
  const plan = await planRedaction(session, entryId, projectors, NOW, BACKGROUND_CONTEXT);
  const changed = { entries: {}, values: {}, rows: [] };
  for (const record of plan.records) {
    if (record.type === "usage") changed.rows.push(record.row);
    else if (record.type === "set") changed.values[nameOf(record)] = record.value;
    else {
      const { parentId, ...entry } = record.entry;
      expect(await session.getEntry(entry.id)).toMatchObject({ parentId, seq: record.seq });
      changed.entries[entry.id] = entry;
    }
  }
  await Session.replace(session, plan.records, BACKGROUND_CONTEXT);
  const repeat = await planRedaction(session, entryId, projectors, NOW + 1, BACKGROUND_CONTEXT);
  expect([repeat.records, repeat.redaction]).toEqual([[], plan.redaction]);
  return { ...plan.redaction, ...changed, touches: plan.touches, repeat };
}

/** Such as `result/run`. */
const nameOf = ({ namespace, key }) => `${namespace.replace("keelson.", "")}/${key}`;

export const byId = (...entries) =>
  Object.fromEntries(entries.map(({ parentId: _, ...entry }) => [entry.id, entry]));

export const admitted = (runId, fingerprint = "hash") => set(addresses.admission(runId), { fingerprint });

export const erasedPrompt = (id, at, fields) => prompt(id, at, REDACTED, { redactedAt: NOW, ...fields });
export const erasedResult = (id, at, fields) => result(id, at, REDACTED, { redactedAt: NOW, ...fields });
export const erasedResponse = (id, at, ...calls) =>
  response(id, at, [NOTE, ...calls], { redactedAt: NOW, message: { api: "redacted" } });

/** A background subagent's report, as a message on its caller's lane. */
export const report = (id, at, words, lane = "helper/a", fields = {}) =>
  prompt(id, at, words, { message: { subagent: { name: "helper", lane } }, ...fields });

/** A report that waits in the inbox of `main`. */
export function queued({ id: entryId, timestamp: _, ...body }) {
  return set(addresses.inboxItem("main", entryId), { entryId, kind: "followUp", bytes: 1, body });
}

/** A run that places these entries, and ends. */
export const run = (id, entries, end) => [admitted(id), ...entries, ended(id, end)];

/** A lane that holds nothing. */
export const IDLE = { name: "other", tipId: null, lastResult: null, inbox: [], operation: null };

/** A result as it is stored. */
export const stored = (id, tipId, fields) => ended(id, fields)(tipId).value;

export const sent = (sendId, entryId, fields) => set(addresses.send(sendId), { entryId, ...fields });

/** The names of the values that a redaction changes. */
export const changedBy = async (records, id) => Object.keys((await redact(records, id)).values);
