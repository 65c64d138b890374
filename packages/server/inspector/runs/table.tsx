import { MAIN_LANE } from "keelson/core";
import { useState } from "preact/hooks";
import type { ListedRun } from "../../src/client/index.ts";
import { ActionButton } from "../action-button.tsx";
import { client } from "../api.ts";
import { costOf, counted, duration, laneWords, spelled, when } from "../format.ts";
import { useAction, useLoaded } from "../hooks.ts";
import { Badge, Problem, Text } from "../parts.tsx";
import { showRefusal } from "../refusals.tsx";
import { href, type PageProps } from "../route.ts";
import { nameOf, type Retries, retryRun, SKIPS, skipOf } from "./retry.ts";

type Props = PageProps & Retries;

/** A page of runs. A retry does not change its row's height, so the next button stays where it is. */
export function RunTable({ runs, ...props }: Props & { readonly runs: readonly ListedRun[] }) {
  return (
    <table class="figure-table run-table">
      <thead>
        <tr>
          <th>Status</th>
          <th>Session</th>
          <th>Actor</th>
          <th>Time</th>
          <th>Cost</th>
          <th>Steps</th>
          <th>Retry</th>
        </tr>
      </thead>
      <tbody>
        {runs.map((run) => (
          <Row key={nameOf(run)} run={run} {...props} />
        ))}
      </tbody>
    </table>
  );
}

function Row(props: Props & { readonly run: ListedRun }) {
  const { sessionId: session, lane, runId, status, error, actor, startedAt, endedAt } = props.run;
  const { totalTokens, unpricedTokens } = props.run;
  return (
    <tr>
      <td>
        {/* The index does not know whether a process is driving it, which "unfinished" would deny. */}
        <Badge status={status === "resumable" ? "active" : status} />
      </td>
      <td>
        <a href={href({ session, lane })} title={spelled(session)}>
          {spelled(session)}
        </a>
        {lane !== MAIN_LANE && (
          <small class="name" title={spelled(lane)}>
            {laneWords(lane)}
          </small>
        )}
        {error && <Cause run={props.run} code={error.code} />}
      </td>
      <td>
        {actor !== undefined && (
          <a
            href={href({ ...props.route, actor, cursor: undefined })}
            title={`Only the runs of ${spelled(actor)}`}
          >
            {spelled(actor)}
          </a>
        )}
      </td>
      <td title={`Began ${new Date(startedAt).toLocaleString()}`}>
        {when(endedAt ?? startedAt)}
        <small>
          {endedAt === undefined ? "begun, not ended" : `ended after ${duration(endedAt - startedAt)}`}
        </small>
      </td>
      <td title={unpricedTokens ? `No price is known for ${counted(unpricedTokens, "token")}` : undefined}>
        {endedAt !== undefined && costOf(props.run)}
        <small>{counted(totalTokens, "token")}</small>
      </td>
      <td>
        <a class="link" href={href({ session, lane, view: "timeline", run: runId })}>
          Timeline
        </a>
      </td>
      <td>{status === "failed" && <Retry {...props} />}</td>
    </tr>
  );
}

/** The index has only a failure's code. Its text is in the session, which is read once someone asks. */
function Cause({ run, code }: { run: ListedRun; code: string }) {
  const [isOpen, setOpen] = useState(false);
  const { value, error } = useLoaded(
    async (context) => (isOpen ? client.timeline(run.sessionId, run.runId, context) : undefined),
    [isOpen],
  );
  return (
    <details class="cause" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="code">{code}</summary>
      {error ? <Problem text={error} /> : <Text text={value ? (value.error?.message ?? "") : "Loading…"} />}
    </details>
  );
}

function Retry({ run, writable, outcomes, onOutcome }: Props & { readonly run: ListedRun }) {
  const name = spelled(run.sessionId);
  const action = useAction();
  const outcome = outcomes.get(nameOf(run));
  const listedSkip = skipOf(run, undefined);
  if (listedSkip) return <small title={SKIPS[listedSkip].why}>{SKIPS[listedSkip].words}</small>;
  if (!writable) return null;
  const retry = async () => {
    const result = await retryRun(run);
    onOutcome(run, result);
    if (result.kind !== "retried") showRefusal(`Retry ${name}`, result.why);
  };
  const words = outcome && { retried: "Retried", skipped: "Skipped", refused: "Try again" }[outcome.kind];
  return (
    // It stays when its work is done, and so keeps the focus.
    <ActionButton
      subject={`retry/${nameOf(run)}`}
      class={outcome?.kind === "refused" ? "danger" : undefined}
      title={outcome && "why" in outcome ? outcome.why : undefined}
      aria-label={`${words ?? "Retry"} ${name}`}
      disabled={action.busy || skipOf(run, outcome) !== undefined}
      onAction={() => action.run(retry)}
    >
      {words ?? "Retry"}
    </ActionButton>
  );
}
