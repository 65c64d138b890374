import type { Wait } from "keelson";
import { useMemo, useState } from "preact/hooks";
import { ActionButton } from "./action-button.tsx";
import { client } from "./api.ts";
import { readDraft, useDraft } from "./drafts.ts";
import { duration, freshId, pretty, when } from "./format.ts";
import { useAction, useNow } from "./hooks.ts";
import { Notice, Problem } from "./parts.tsx";
import { parseTyped } from "./typed-json.ts";

interface Props<Kind extends Wait["kind"] = Wait["kind"]> {
  readonly session: string;
  readonly wait: Extract<Wait, { kind: Kind }>;
  readonly writable: boolean;
}

/** One thing that a run waits for, with the means to give it. */
export function WaitNotice({ wait, ...props }: Props) {
  switch (wait.kind) {
    case "approval":
    case "external":
      // Their cards can outlast them, so `LaneQuestions` draws those.
      return null;
    case "signal":
      return <Signal {...props} wait={wait} />;
    case "sleep":
      return (
        <Notice tone="plain" title={`A tool is sleeping${where(wait)}`}>
          Its sleep {pretty(wait.name)} ends at {when(wait.until)}.
        </Notice>
      );
    case "retry":
      return <Retry {...props} wait={wait} />;
    case "quota":
      return (
        <Notice tone="plain" title={`Waiting for a quota${where(wait)}`}>
          Its turn {wait.key && `at ${pretty(wait.key)} `}comes at {when(wait.until)} or later.
        </Notice>
      );
    case "deferred":
      return (
        <Notice tone="plain" title={`Waiting for the provider${where(wait)}`}>
          It will answer later, and is being polled for {wait.handle.id}.
        </Notice>
      );
    case "child":
      // The transcript shows its call, and its own waits follow.
      return null;
  }
}

const where = ({ lane }: Wait) => (lane === undefined ? "" : `, on lane ${lane}`);

function Retry({ wait }: Props<"retry">) {
  const now = useNow(true);
  return (
    <Notice tone="warn" title={`Waiting to try again${where(wait)}`}>
      The last request failed. Attempt {wait.attempt}
      {wait.attempt <= wait.maxAttempts && ` of ${wait.maxAttempts}`} is due{" "}
      {wait.until > now ? `in ${duration(wait.until - now)}` : "now"}.
      {wait.giveUpAt !== undefined &&
        ` The provider is down or busy, and is tried until ${when(wait.giveUpAt)}.`}
    </Notice>
  );
}

function Signal({ session, wait, writable }: Props<"signal">) {
  const draft = `signal:${JSON.stringify([session, wait.name])}`;
  const [text, setText] = useDraft(draft);
  const [sentCount, setSentCount] = useState(0);
  const { run, busy, error } = useAction(`The signal ${pretty(wait.name)}`);
  // One id until it has gone, so that trying again after a lost reply cannot signal twice.
  const id = useMemo(freshId, [text, sentCount]);
  const signal = async () => {
    await client.signal(session, wait.name, text.trim() === "" ? undefined : parseTyped(text), { id });
    if (readDraft(draft) === text) setText("");
    setSentCount(sentCount + 1);
  };
  return (
    <Notice tone="plain" title={`Waiting for the signal ${pretty(wait.name)}${where(wait)}`}>
      {wait.until !== undefined && <p class="muted">The wait ends at {when(wait.until)} if none comes.</p>}
      {writable ? (
        <div class="actions">
          <input
            aria-label="Value"
            placeholder="Its value as JSON, if it has one"
            value={text}
            onInput={(event) => setText(event.currentTarget.value)}
          />
          <ActionButton subject={draft} class="primary" disabled={busy} onAction={() => run(signal)}>
            Signal
          </ActionButton>
        </div>
      ) : (
        <p class="muted">This server only shows the store. Send it with keelson signal.</p>
      )}
      <Problem text={error} />
    </Notice>
  );
}
