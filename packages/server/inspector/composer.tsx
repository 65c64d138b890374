import type { LaneSnapshot } from "keelson";
import { useEffect, useState } from "preact/hooks";
import { ActionButton } from "./action-button.tsx";
import { readDraft, useDraft, writeDraft } from "./drafts.ts";
import { counted, freshId } from "./format.ts";
import { useAction } from "./hooks.ts";
import { Outgoing } from "./outgoing.ts";
import { Problem } from "./parts.tsx";
import { showRefusal } from "./refusals.tsx";

const UNSENT_SESSION = "unsent session";

/** The id for a new session. No list has one that was never sent to, so this leads back to it, and to its draft. */
export function newSessionId(): string {
  return readDraft(UNSENT_SESSION) || `session-${freshId().split("-")[0]}`;
}

interface Props {
  readonly session: string;
  readonly lane: string;
  /** Absent until a new session has its first message. */
  readonly snapshot: LaneSnapshot | undefined;
  onSent(): void;
}

/** Where a message is written, and where it comes back to if it gets no answer. */
export function Composer({ session, lane, snapshot, onSent }: Props) {
  const outgoing = new Outgoing(session, lane);
  const [text] = useDraft(outgoing.draftKey);
  const [ledger] = useDraft(outgoing.ledgerKey);
  const [news, setNews] = useState("");
  const sending = useAction(`Sending to ${session}`);

  useEffect(() => {
    if (!snapshot || ledger === "") return;
    void outgoing.recover(snapshot).then((count) => {
      if (count > 0) setNews(`${counted(count, "unanswered message")} came back from the queue.`);
    });
  }, [ledger, snapshot?.queues, snapshot?.operation?.drained, snapshot?.lastResult]);
  useEffect(() => {
    if (!snapshot) writeDraft(UNSENT_SESSION, session);
    else if (readDraft(UNSENT_SESSION) === session) writeDraft(UNSENT_SESSION, "");
  }, [!snapshot]);

  const isBusy = Boolean(snapshot?.operation);
  const disabled = sending.busy || text.trim() === "";
  const send = (whenBusy: "followUp" | "steer") =>
    sending.run(async () => {
      setNews("");
      const { duplicate } = await outgoing.send(whenBusy);
      if (duplicate) setNews("Your earlier try did arrive, so the message was not sent twice.");
      if (!snapshot) writeDraft(UNSENT_SESSION, "");
      onSent();
    });

  return (
    <div>
      <Problem text={sending.error} />
      <p class="muted" role="status">
        {news}
      </p>
      <div class="composer">
        <textarea
          aria-label="Message"
          placeholder={isBusy ? "Queue a message" : "Send a message"}
          rows={1}
          value={text}
          onInput={(event) => {
            outgoing.type(event.currentTarget.value);
            setNews("");
          }}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            if (!disabled) void send("followUp");
          }}
        />
        {isBusy && (
          <ActionButton
            subject={outgoing.draftKey}
            title="The model sees it before its next response"
            disabled={disabled}
            onAction={() => send("steer")}
          >
            Steer
          </ActionButton>
        )}
        <ActionButton
          subject={outgoing.draftKey}
          class="primary"
          disabled={disabled}
          onAction={() => send("followUp")}
        >
          Send
        </ActionButton>
      </div>
    </div>
  );
}

/** Stops a lane's run and its background subagents. What was queued goes back to the composer. */
export function StopButton({ session, snapshot }: { session: string; snapshot: LaneSnapshot }) {
  const { lane, operation } = snapshot;
  const [busy, setBusy] = useState(false);
  const stop = async () => {
    setBusy(true);
    // The header has no room for a refusal.
    await new Outgoing(session, lane)
      .stop(snapshot)
      .catch((error) => showRefusal(`Stopping ${session}`, error));
    setBusy(false);
  };
  return (
    <ActionButton
      subject={operation?.id ?? "background"}
      class="danger"
      disabled={busy || operation?.status === "aborting"}
      onAction={stop}
    >
      Stop
    </ActionButton>
  );
}
