// The runtime's values as a redaction leaves them. The table in docs/architecture.md lists them all. Those that an
// open operation owns are not here, since they are deleted when it ends, and it must have ended.
import { type Context, entryLabel, type Session, type ValueAddress, value } from "@keelson/session";
import { addresses, type StoredResult } from "../state/addresses.ts";
import type { Drained, InboxItem, QueuedItem } from "../state/inbox.ts";
import type { Mark } from "../state/marks.ts";
import type { SignalBody } from "../state/signal.ts";
import { blankMessage, REDACTED } from "./blank.ts";
import type { EntryRedactor } from "./entries.ts";
import type { Scope } from "./scope.ts";

/** A value before and after. */
export interface ValueEdit {
  readonly namespace: string;
  readonly key: string;
  readonly seq: number;
  readonly before: unknown;
  readonly value: unknown;
}

/** The items of every lane's inbox. */
export const EVERY_INBOX = value<InboxItem>(addresses.inboxItem("").namespace);

const EVERY_SIGNAL_BODY = value<SignalBody>(addresses.signalBody(0).namespace);

/** Each value that could hold a copy of what is erased, or a hash of it. A hash of a short text gives it away. */
export async function* editValues(
  session: Session,
  scope: Scope,
  entries: EntryRedactor,
  context: Context,
): AsyncIterable<ValueEdit> {
  const { entryId, erasedIds, placers } = scope;
  async function* each<T>(all: ValueAddress<T>, edit: (value: T, key: string, seq: number) => T) {
    for await (const { key, seq, value: before } of session.walkValues(all, context))
      yield { namespace: all.namespace, key, seq, before, value: edit(before, key, seq) };
  }
  const ofEntry = (text: string, id: string) => (erasedIds.has(id) ? REDACTED : text);
  /** The operations that were asked for with something that goes: a prompt, a summary's instructions, or a label. */
  const asked = new Set<string>();
  for (const [id, erased] of placers)
    if (erased.some(({ kind }) => kind !== "assistant" && kind !== "toolResult")) asked.add(id);

  yield* each(addresses.result(""), (result, id) => {
    if (result.operation === "navigation" && erasedIds.has(result.tipId ?? "")) asked.add(id);
    return editResult(result, scope);
  });
  yield* each(addresses.admission(""), (admission, id) =>
    asked.has(id) && admission.fingerprint ? { ...admission, fingerprint: REDACTED } : admission,
  );
  yield* each(addresses.send(""), (sent) =>
    erasedIds.has(sent.entryId) ? { ...sent, fingerprint: REDACTED } : sent,
  );
  yield* each(addresses.resolved(""), ofEntry);
  yield* each(entryLabel(""), ofEntry);
  yield* each(addresses.delegation(""), (link) =>
    erasedIds.has(link.taskId ?? "") ? { ...link, task: REDACTED } : link,
  );
  const firstSeq = [...scope.entries].reduce(
    (first, { seq }) => Math.min(first, seq),
    Number.POSITIVE_INFINITY,
  );
  // A summary's instructions are in its requests before they are in any entry.
  const askedKeys = [...asked].map((id) => addresses.mark(id).key);
  yield* each(addresses.mark(), (mark, key, seq) =>
    editMark(mark, scope, seq > firstSeq || askedKeys.some((start) => key.startsWith(start))),
  );
  // A kept signal is known by the `seq` of its fingerprint. Once it is dated 1970 it has expired, so no wait gets it.
  const kept = new Set<number>();
  let named: number | undefined;
  yield* each(EVERY_SIGNAL_BODY, (body, key) => {
    kept.add(Number(key));
    if (body.id !== entryId) return body;
    named = Number(key);
    return { id: body.id, value: REDACTED };
  });
  yield* each(addresses.keptSignal(), (signal) => (signal.seq === named ? { ...signal, at: 0 } : signal));
  // Nothing says which signal a call took, so this is each that came before its result and is no longer kept.
  const resultSeq = [...scope.entries].reduce((last, { call, seq }) => Math.max(last, call ? seq : 0), 0);
  yield* each(addresses.signalId(""), (fingerprint, id, seq) =>
    id === entryId || (seq < resultSeq && !kept.has(seq)) ? REDACTED : fingerprint,
  );
  const answered = new Set([...scope.answered].map(({ lane }) => lane));
  yield* each(EVERY_INBOX, (item) => {
    const { body } = item;
    if (body.type !== "message" || body.message.role !== "user" || !body.message.subagent) return item;
    const isErased = answered.has(body.message.subagent.lane);
    const message = isErased ? blankMessage(body.message) : entries.withoutTasks(body.message);
    const metadata = scope.ownsMetadata && scope.isMetadata(body.metadata) ? undefined : body.metadata;
    return { ...item, body: { ...body, message, metadata } };
  });
}

/** Whether an abort took this message out of the inbox. */
export function wasDrained(drained: Drained | undefined, entryId: string): boolean {
  return [...(drained?.steer ?? []), ...(drained?.followUp ?? [])].some((item) => item.entryId === entryId);
}

/** What an abort drained, without the content of one message. */
function blankDrained({ steer, followUp }: Drained, entryId: string): Drained {
  const edit = (item: QueuedItem) =>
    item.entryId === entryId ? { ...item, message: blankMessage(item.message) } : item;
  return { steer: steer.map(edit), followUp: followUp.map(edit) };
}

/**
 * An error can quote its request, and a tool can make the name of a sleep or a signal from whatever it is given.
 * @param isLater It came after the session was given something that is erased.
 */
function editMark(mark: Mark, { calls, erasedIds }: Scope, isLater: boolean): Mark {
  if ("error" in mark && mark.error && isLater) return { ...mark, error: REDACTED };
  if (mark.kind !== "waits") return mark;
  if (!(isLater || calls.has(mark.invocationId) || erasedIds.has(mark.invocationId))) return mark;
  const waits = mark.waits.map((wait) =>
    wait.kind === "sleep" || wait.kind === "signal" ? { ...wait, name: REDACTED } : wait,
  );
  return { ...mark, waits };
}

function editResult(result: StoredResult, scope: Scope): StoredResult {
  const { runId, finalEntryId, tipId, drained } = result;
  let { output, report, error, metadata } = result;
  const isPlacer = scope.placers.has(runId);
  if (isPlacer && [finalEntryId, tipId].some((id) => scope.erasedIds.has(id ?? ""))) {
    output = undefined;
    report &&= { ...report, content: REDACTED };
  }
  // A provider's or a hook's error may quote what it refused.
  if (scope.attemptIds.has(runId)) error &&= { code: error.code, message: REDACTED };
  if ((isPlacer || scope.ownsMetadata) && scope.isMetadata(metadata)) metadata = undefined;
  return {
    ...result,
    output,
    report,
    error,
    metadata,
    drained: drained && blankDrained(drained, scope.entryId),
  };
}
