// Who a run acts for, worked out from what callers sent by the table in docs/tenants.md, and not from what the run stored.
import type { OperationMeta } from "@keelson/core/internal";
import { type Attribution, messageText, type NewEntry } from "@keelson/session";
import { tokenOf } from "../application/marks.ts";
import { laneIn } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import { ancestry } from "./view.ts";
import type { Origin } from "./witness.ts";

/** @param placed The entries that the run has placed as it begins. */
export function originOf(run: Run, meta: OperationMeta, placed: readonly NewEntry[]): Origin {
  const { witness, promises } = run;
  const parentId = meta.background?.runId ?? run.parents.get(meta.id);
  if (parentId !== undefined) return { senders: witness.origins.get(parentId)?.senders, parentId };
  const messages = placed.flatMap((entry) =>
    entry.type === "message" && entry.message.role === "user" ? entry.message : [],
  );
  const limits = messages
    .flatMap((message) => promises.limits.get(tokenOf(messageText(message))) ?? [])
    .at(-1);
  const hasPrompt = Boolean(meta.promptEntryIds?.length);
  const known = (hasPrompt ? messages.slice(-1) : [...messages, ...stillSent(run, meta.id)]).map(
    (message) => {
      const text = messageText(message);
      const { lane } = message.subagent ?? {};
      if (lane) return witness.origins.get(lane.slice(lane.indexOf("/") + 1))?.senders;
      if (text.startsWith("slot ")) return promises.schedulers.get(text);
      const sender = promises.senders.get(tokenOf(text));
      // What the application appends is nobody's.
      return sender ? [sender] : hasPrompt ? undefined : [];
    },
  );
  if (!hasPrompt) known.push([lastToAsk(run, meta.id, placed)]);
  return { senders: known.includes(undefined) ? undefined : known.flatMap((each) => each ?? []), limits };
}

/** The message that begins a run can be left in the inbox for now, behind one that was queued before it. */
function stillSent({ disk: { records } }: Run, runId: string) {
  return [...records.all("inbox")].flatMap(([key, { sendId, body }]) => {
    const isOwn = sendId !== undefined && records.get("lane", laneIn(key)).operationId === runId;
    return isOwn && body.type === "message" && body.message.role === "user" ? body.message : [];
  });
}

/** For `continue`: the last run, if the history ends where that did, and otherwise the newest user message. */
function lastToAsk(run: Run, runId: string, placed: readonly NewEntry[]): Attribution {
  const { records } = run.disk;
  const head = [...records.all("lane").values()].find(({ operationId }) => operationId === runId);
  const last = records.all("result").get(head?.lastOperationId ?? "");
  for (const entry of ancestry(run, placed[0] ? placed[0].parentId : (head?.tipId ?? null))) {
    if (last?.operation === "run" && last.tipId === entry.id) return last;
    if (entry.type === "message" && entry.message.role === "user") return entry;
  }
  return {};
}
