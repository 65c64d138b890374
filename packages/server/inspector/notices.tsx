import type { LaneSnapshot, OperationSnapshot, SetAside, Wait } from "keelson";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { client } from "./api.ts";
import { duration, pretty, when } from "./format.ts";
import { useAction, useNow } from "./hooks.ts";
import { Problem, Text } from "./parts.tsx";

interface Props {
  readonly session: string;
  readonly snapshot: LaneSnapshot;
  readonly writable: boolean;
}

/** Why a lane is not moving, and what would move it. */
export function Notices({ session, snapshot, writable }: Props) {
  const { operation, lastResult, faulted, setAside } = snapshot;
  return (
    <div class="notices">
      {faulted && (
        <Notice tone="bad" title="The store failed">
          Nothing more is written until the session is opened again. The server's log has the cause.
        </Notice>
      )}
      {setAside && <SetAsideNotice session={session} setAside={setAside} writable={writable} />}
      {operation && <Holdup operation={operation} />}
      {operation?.waits.map((wait) =>
        wait.kind === "approval" ? (
          <Approval key={wait.invocationId} session={session} approval={wait} writable={writable} />
        ) : (
          !operation.missing && (
            <Waiting key={"invocationId" in wait ? wait.invocationId : wait.lane} wait={wait} />
          )
        ),
      )}
      {!operation && lastResult?.error && (
        <Notice tone="bad" title={`The last ${lastResult.operation} failed`}>
          {lastResult.error.message} <span class="tag">{lastResult.error.code}</span>
        </Notice>
      )}
    </div>
  );
}

function Notice(props: { tone: "bad" | "warn" | "plain"; title: string; children: ComponentChildren }) {
  return (
    <section class={`notice ${props.tone}`}>
      <h2>{props.title}</h2>
      <div>{props.children}</div>
    </section>
  );
}

function SetAsideNotice({ session, setAside, writable }: Omit<Props, "snapshot"> & { setAside: SetAside }) {
  const { run, busy, error } = useAction();
  return (
    <Notice tone="bad" title="Set aside">
      <p>
        {setAside.reason} No host has run it since {when(setAside.at)}. Its messages are kept.
      </p>
      {writable ? (
        <div class="actions">
          <button
            type="button"
            class="danger"
            disabled={busy}
            onClick={() => run(() => client.abort(session))}
          >
            Abort
          </button>
          <button
            type="button"
            class="primary"
            disabled={busy}
            onClick={() => run(() => client.continue(session))}
          >
            Continue
          </button>
        </div>
      ) : (
        <p class="muted">
          This server only shows the store. Release it with keelson continue or keelson abort.
        </p>
      )}
      <Problem text={error} />
    </Notice>
  );
}

function Holdup({ operation: { status, missing } }: { operation: OperationSnapshot }) {
  if (missing) {
    const names = [
      ...(missing.model ? [`the model ${missing.model}`] : []),
      ...missing.tools.map((name) => `the tool ${name}`),
    ];
    return (
      <Notice tone="bad" title="Blocked">
        The next step needs {names.join(" and ")}, which this agent lacks. Restart the server with it, or stop
        the run.
      </Notice>
    );
  }
  if (status === "aborting")
    return (
      <Notice tone="plain" title="Stopping">
        Running tools get a moment to finish.
      </Notice>
    );
  return null;
}

function Waiting({ wait }: { wait: Exclude<Wait, { kind: "approval" }> }) {
  const now = useNow(wait.kind === "retry");
  const where = wait.lane === undefined ? "" : `, on lane ${wait.lane}`;
  switch (wait.kind) {
    case "retry":
      return (
        <Notice tone="warn" title={`Waiting to try again${where}`}>
          The last request failed. Attempt {wait.attempt}
          {wait.attempt <= wait.maxAttempts && ` of ${wait.maxAttempts}`} is due{" "}
          {wait.until > now ? `in ${duration(wait.until - now)}` : "now"}.
          {wait.giveUpAt !== undefined &&
            ` The provider is down or busy, and is tried until ${when(wait.giveUpAt)}.`}
        </Notice>
      );
    case "deferred":
      return (
        <Notice tone="plain" title={`Waiting for the provider${where}`}>
          It will answer later, and is being polled for {wait.handle.id}.
        </Notice>
      );
    case "child":
      // The transcript shows its call, and its own waits follow.
      return null;
    default:
      return (
        <Notice tone="plain" title={`A tool is waiting${where}`}>
          It runs again {wait.until === undefined ? "when the run is resumed" : `at ${when(wait.until)}`}.
        </Notice>
      );
  }
}

function Approval({
  session,
  approval,
  writable,
}: Omit<Props, "snapshot"> & { approval: Extract<Wait, { kind: "approval" }> }) {
  const { invocationId, toolName, args, until: expiresAt } = approval;
  const [reason, setReason] = useState("");
  const { run, busy, error } = useAction();
  return (
    <Notice tone="warn" title={`${toolName} waits for approval`}>
      <Text class="code" text={pretty(args)} />
      {expiresAt !== undefined && <p class="muted">It is denied at {when(expiresAt)} if nobody decides.</p>}
      {writable ? (
        <div class="actions">
          <input
            aria-label="Reason for denying"
            placeholder="Reason, if you deny"
            onInput={(event) => setReason(event.currentTarget.value)}
          />
          <button
            type="button"
            disabled={busy}
            onClick={() =>
              run(() => client.deny(session, invocationId, { reason: reason.trim() || undefined }))
            }
          >
            Deny
          </button>
          <button
            type="button"
            class="primary"
            disabled={busy}
            onClick={() => run(() => client.approve(session, invocationId))}
          >
            Approve
          </button>
        </div>
      ) : (
        <p class="muted">
          This server only shows the store. Decide on {invocationId} with keelson approve or keelson deny.
        </p>
      )}
      <Problem text={error} />
    </Notice>
  );
}
