import type { LaneSnapshot, QueuedItem } from "keelson";
import type { VNode } from "preact";
import { ActionButton } from "./action-button.tsx";
import { Said } from "./entries.tsx";
import { when } from "./format.ts";
import { useAction } from "./hooks.ts";
import { inOrder, Outgoing } from "./outgoing.ts";
import { Problem } from "./parts.tsx";

const QUEUES = {
  steer: "Queued to steer the next response",
  followUp: "Queued for after this answer",
  nextRun: "Queued for the next run",
} as const;

/** What comes after the history: how a run was stopped, the messages that this dropped, and those that still wait. */
export function Unanswered({
  session,
  snapshot,
  writable,
}: {
  session: string;
  snapshot: LaneSnapshot;
  writable?: boolean;
}) {
  const { lane, operation, lastResult, queues } = snapshot;
  const stopped = !operation && lastResult?.kind === "aborted" ? lastResult : undefined;
  const drained = operation?.drained ?? stopped?.drained;
  const said = (item: QueuedItem, note: string, button?: VNode | false) => (
    <Said key={item.entryId} session={session} message={item.message} actor={item.actor} note={note} isQueued>
      {button}
    </Said>
  );
  return (
    <>
      {stopped && (
        <p class="stop-line">
          The {stopped.operation} was stopped at {when(stopped.endedAt)}
        </p>
      )}
      {drained && inOrder(drained).map((item) => said(item, "Not delivered, because the run was stopped"))}
      {(Object.keys(QUEUES) as (keyof typeof QUEUES)[]).flatMap((queue) =>
        queues[queue].map((item) =>
          said(item, QUEUES[queue], writable && isTyped(item) && <TakeBack {...{ session, lane, item }} />),
        ),
      )}
    </>
  );
}

/** Whether the composer can hold all of a message. */
function isTyped({ message }: QueuedItem): boolean {
  if (message.role !== "user" || message.subagent) return false;
  return typeof message.content === "string" || message.content.every(({ type }) => type === "text");
}

function TakeBack({ session, lane, item }: { session: string; lane: string; item: QueuedItem }) {
  const { run, busy, error } = useAction("Taking back a message");
  const takeBack = () => run(() => new Outgoing(session, lane).takeBack(item));
  return (
    <>
      <ActionButton subject={item.entryId} class="link" disabled={busy} onAction={takeBack}>
        Take back
      </ActionButton>
      <Problem text={error} />
    </>
  );
}
