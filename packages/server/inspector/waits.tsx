import type { Wait } from "keelson";
import type { ComponentProps } from "preact";
import { useMemo, useState } from "preact/hooks";
import { ActionButton } from "./action-button.tsx";
import { client } from "./api.ts";
import { readDraft, useDraft } from "./drafts.ts";
import { duration, freshId, pretty, when } from "./format.ts";
import { useAction, useNow } from "./hooks.ts";
import { Notice, Problem } from "./parts.tsx";
import { href } from "./route.ts";
import { laneTitle, useSubagentOn } from "./subagents.tsx";
import { parseTyped } from "./typed-json.ts";

interface Props<Kind extends Wait["kind"] = Wait["kind"]> {
  readonly session: string;
  readonly wait: Extract<Wait, { kind: Kind }>;
  readonly writable: boolean;
}

/** One thing that a run waits for, with the means to give it. */
export function WaitNotice({ session, wait, writable }: Props) {
  switch (wait.kind) {
    case "approval":
    case "external":
      // Their cards can outlast them, so `LaneQuestions` draws those.
      return null;
    case "signal":
      return <Signal session={session} wait={wait} writable={writable} />;
    case "sleep":
      return (
        <Waiting session={session} wait={wait} tone="plain" title="A tool is sleeping">
          Its sleep {pretty(wait.name)} ends at {when(wait.until)}.
        </Waiting>
      );
    case "retry":
      return <Retry session={session} wait={wait} />;
    case "quota":
      return (
        <Waiting session={session} wait={wait} tone="plain" title="Waiting for a quota">
          Its turn {wait.key && `at ${pretty(wait.key)} `}comes at {when(wait.until)} or later.
        </Waiting>
      );
    case "deferred":
      return (
        <Waiting session={session} wait={wait} tone="plain" title="Waiting for the provider">
          It will answer later, and is being polled for {wait.handle.id}.
        </Waiting>
      );
    case "child":
      // The transcript shows its call, and its own waits follow.
      return null;
  }
}

/** A notice of a wait. One that is a subagent's names that subagent, and leads to its lane. */
function Waiting(props: Pick<Props, "session" | "wait"> & ComponentProps<typeof Notice>) {
  const {
    session,
    wait: { lane },
    children,
    ...notice
  } = props;
  const subagent = useSubagentOn(lane);
  return (
    <Notice {...notice}>
      {lane !== undefined && (
        <a class="whose name" href={href({ session, lane })}>
          {laneTitle({ name: lane, subagent })}
        </a>
      )}
      {children}
    </Notice>
  );
}

function Retry({ session, wait }: Omit<Props<"retry">, "writable">) {
  const now = useNow(true);
  return (
    <Waiting session={session} wait={wait} tone="warn" title="Waiting to try again">
      The last request failed. Attempt {wait.attempt}
      {wait.attempt <= wait.maxAttempts && ` of ${wait.maxAttempts}`} is due{" "}
      {wait.until > now ? `in ${duration(wait.until - now)}` : "now"}.
      {wait.giveUpAt !== undefined &&
        ` The provider is down or busy, and is tried until ${when(wait.giveUpAt)}.`}
    </Waiting>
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
    <Waiting session={session} wait={wait} tone="plain" title={`Waiting for the signal ${pretty(wait.name)}`}>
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
    </Waiting>
  );
}
