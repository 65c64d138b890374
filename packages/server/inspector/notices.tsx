import type { LaneSnapshot, OperationResult, OperationSnapshot, SetAside } from "keelson";
import { useState } from "preact/hooks";
import { ActionButton } from "./action-button.tsx";
import { client } from "./api.ts";
import { freshId, when } from "./format.ts";
import { useAction } from "./hooks.ts";
import { Notice, Problem, Text } from "./parts.tsx";
import { LaneQuestions } from "./questions/list.tsx";
import { useSubagentOn } from "./subagents.tsx";
import { Upcoming } from "./upcoming.tsx";
import { WaitNotice } from "./waits.tsx";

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
      {!operation && lastResult?.error && (
        <Failure
          key={lastResult.runId}
          session={session}
          result={lastResult}
          mayRetry={writable && !setAside}
        />
      )}
      {operation && <Holdup operation={operation} />}
      <LaneQuestions session={session} snapshot={snapshot} writable={writable} />
      {!operation?.missing &&
        operation?.waits.map((wait) => (
          <WaitNotice key={JSON.stringify(wait)} session={session} wait={wait} writable={writable} />
        ))}
      <Upcoming session={session} snapshot={snapshot} writable={writable} />
    </div>
  );
}

function Failure({
  session,
  result,
  mayRetry,
}: {
  session: string;
  result: OperationResult;
  mayRetry: boolean;
}) {
  const { runId, lane, operation, endedAt } = result;
  const { run, busy, error } = useAction(`Retrying ${session}`);
  // A subagent's caller has been told of the failure, and would not hear of a retry.
  const isDelegated = useSubagentOn(lane)?.runId === runId;
  // With one id, a second press after a lost reply is a repeat, and not a refusal.
  const [operationId] = useState(freshId);
  const retry = () => run(() => client.continue(session, { lane, failedRun: runId, operationId }));
  return (
    <Notice tone="bad" title={`The last ${operation} failed`}>
      <Text text={result.error?.message ?? ""} />
      <Problem text={error} />
      <div class="actions failure">
        <span class="tag">{result.error?.code}</span>
        <span class="muted">{when(endedAt)}</span>
        {mayRetry && operation === "run" && !isDelegated && (
          <ActionButton subject={runId} class="primary" disabled={busy} onAction={retry}>
            Retry
          </ActionButton>
        )}
      </div>
    </Notice>
  );
}

function SetAsideNotice({ session, setAside, writable }: Omit<Props, "snapshot"> & { setAside: SetAside }) {
  const { run, busy, error } = useAction(`Releasing ${session}`);
  const subject = `${session} ${setAside.at}`;
  return (
    <Notice tone="bad" title="Set aside">
      <p>
        {setAside.reason} No host has run it since {when(setAside.at)}. Its messages are kept.
      </p>
      {writable ? (
        <div class="actions">
          <ActionButton
            subject={subject}
            class="danger"
            disabled={busy}
            onAction={() => run(() => client.abort(session))}
          >
            Abort
          </ActionButton>
          <ActionButton
            subject={subject}
            class="primary"
            disabled={busy}
            onAction={() => run(() => client.continue(session))}
          >
            Continue
          </ActionButton>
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
