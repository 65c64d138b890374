import type { JsonObject, Wait } from "keelson";
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { client } from "./api.ts";
import { duration, freshId, pretty, when } from "./format.ts";
import { useAction, useNow } from "./hooks.ts";
import { Notice, Problem, Text } from "./parts.tsx";

interface Props<Kind extends Wait["kind"] = Wait["kind"]> {
  readonly session: string;
  readonly wait: Extract<Wait, { kind: Kind }>;
  readonly writable: boolean;
}

/** One thing that a run waits for, with the means to give it. */
export function WaitNotice({ wait, ...props }: Props) {
  switch (wait.kind) {
    case "approval":
      return <Approval {...props} wait={wait} />;
    case "external":
      return <External {...props} wait={wait} />;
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

function Approval({ session, wait, writable }: Props<"approval">) {
  const { invocationId, toolName, args, until, editError } = wait;
  const [reason, setReason] = useState("");
  const [edit, setEdit] = useState<string>();
  const deny = () => client.deny(session, invocationId, { reason: reason.trim() || undefined });
  const approve = () =>
    client.approve(session, invocationId, { args: edit === undefined ? edit : (parse(edit) as JsonObject) });
  return (
    <Notice tone="warn" title={`${toolName} waits for approval`}>
      {edit === undefined ? (
        <Text class="code" text={pretty(args)} />
      ) : (
        <textarea
          class="code"
          aria-label="Arguments"
          value={edit}
          onInput={(event) => setEdit(event.currentTarget.value)}
        />
      )}
      <Problem text={editError && `The last edit was refused: ${editError}`} />
      {until !== undefined && <p class="muted">It is denied at {when(until)} if nobody decides.</p>}
      <Actions
        writable={writable}
        elsewhere={`Decide on ${invocationId} with keelson approve or keelson deny.`}
        buttons={{ Deny: deny, Approve: approve }}
      >
        <input
          aria-label="Reason for denying"
          placeholder="Reason, if you deny"
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        <button type="button" onClick={() => setEdit(edit === undefined ? pretty(args) : undefined)}>
          {edit === undefined ? "Edit" : "Undo the edit"}
        </button>
      </Actions>
    </Notice>
  );
}

function External({ session, wait, writable }: Props<"external">) {
  const { invocationId, toolName, args, until } = wait;
  const [content, setContent] = useState("");
  const resolve = (isError: boolean) => () => client.resolve(session, invocationId, { content, isError });
  return (
    <Notice tone="warn" title={`${toolName} waits for its result${where(wait)}`}>
      <Text class="code" text={pretty(args)} />
      {until !== undefined && <p class="muted">It fails at {when(until)} if nobody answers.</p>}
      <Actions
        writable={writable}
        elsewhere={`Answer ${invocationId} with keelson resolve.`}
        buttons={{ Fail: resolve(true), Resolve: resolve(false) }}
      >
        <input
          aria-label="Result"
          placeholder="What the model is told"
          onInput={(event) => setContent(event.currentTarget.value)}
        />
      </Actions>
    </Notice>
  );
}

function Signal({ session, wait, writable }: Props<"signal">) {
  const [text, setText] = useState("");
  const [sentCount, setSentCount] = useState(0);
  // One id until it has gone, so that trying again after a lost reply cannot signal twice.
  const id = useMemo(freshId, [text, sentCount]);
  const signal = async () => {
    await client.signal(session, wait.name, text.trim() === "" ? undefined : parse(text), { id });
    setSentCount(sentCount + 1);
  };
  return (
    <Notice tone="plain" title={`Waiting for the signal ${pretty(wait.name)}${where(wait)}`}>
      {wait.until !== undefined && <p class="muted">The wait ends at {when(wait.until)} if none comes.</p>}
      <Actions writable={writable} elsewhere="Send it with keelson signal." buttons={{ Signal: signal }}>
        <input
          aria-label="Value"
          placeholder="Its value as JSON, if it has one"
          onInput={(event) => setText(event.currentTarget.value)}
        />
      </Actions>
    </Notice>
  );
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text, refuseRounded);
  } catch (cause) {
    if (cause instanceof RangeError) throw cause;
    throw new Error("That is not JSON. Correct it and try again.", { cause });
  }
}

function refuseRounded(_key: string, value: unknown): unknown {
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER)
    throw new RangeError("A number is too large to keep all its digits. Put it in double quotes.");
  return value;
}

/** Some fields and their buttons, of which the last is the main one. */
function Actions(props: {
  writable: boolean;
  /** What to do if this server cannot. */
  elsewhere: string;
  buttons: Readonly<Record<string, () => Promise<unknown>>>;
  children: ComponentChildren;
}) {
  const { run, busy, error } = useAction();
  if (!props.writable) return <p class="muted">This server only shows the store. {props.elsewhere}</p>;
  return (
    <>
      <div class="actions">
        {props.children}
        {Object.entries(props.buttons).map(([title, action], index, all) => (
          <button
            key={title}
            type="button"
            class={index === all.length - 1 ? "primary" : undefined}
            disabled={busy}
            onClick={() => run(action)}
          >
            {title}
          </button>
        ))}
      </div>
      <Problem text={error} />
    </>
  );
}
