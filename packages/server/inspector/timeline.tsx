import type { LaneSnapshot } from "keelson";
import { useState } from "preact/hooks";
import type { RunSummary, Span, Timeline } from "../src/client/index.ts";
import { nextRetry } from "../src/protocol.ts";
import { client } from "./api.ts";
import { costIfAny, costOf, counted, dotted, duration, spelled, when } from "./format.ts";
import { useLoaded, useNow } from "./hooks.ts";
import { Menu } from "./menu.tsx";
import { Badge, Empty, Problem } from "./parts.tsx";
import { href, type Route } from "./route.ts";
import { SpanRow } from "./span-row.tsx";
import { SessionBadge } from "./status.tsx";
import { spentOn, timeScale, timeSpent } from "./time-scale.ts";

const PAGE_RUNS = 50;
const PAGE_SPANS = 300;

interface Props {
  readonly route: Route & { readonly session: string };
  readonly snapshot: LaneSnapshot;
  readonly revision: number;
}

/** A lane's runs, and the timeline of the chosen one. */
export function Runs({ route, snapshot, revision }: Props) {
  const { session, lane } = route;
  const [cursor, setCursor] = useState<string>();
  const { value, error } = useLoaded(
    (context) => client.runs(session, { lane, cursor, limit: PAGE_RUNS }, context),
    [cursor, snapshot.operation?.id, snapshot.lastResult?.runId],
  );
  const runId = route.run ?? snapshot.operation?.id ?? snapshot.lastResult?.runId;
  if (runId === undefined) return <Empty title="No runs yet">A run starts with a message.</Empty>;
  const chosen = value?.runs.find((run) => run.runId === runId);
  return (
    <section class="timeline scroller" aria-label="Timeline">
      <Menu label="Run" current={chosen ? aboutRun(chosen) : runId}>
        <Problem text={error} />
        {value?.runs.map((run) => (
          <a key={run.runId} href={href({ ...route, run: run.runId })} aria-current={run === chosen}>
            <span>{aboutRun(run)}</span>
            <Badge status={run.kind} />
          </a>
        ))}
        {(cursor ?? value?.cursor) !== undefined && (
          <button type="button" class="link" onClick={() => setCursor(value?.cursor)}>
            {value?.cursor === undefined ? "Newest runs" : "Earlier runs"}
          </button>
        )}
      </Menu>
      <Run key={runId} route={route} snapshot={snapshot} revision={revision} runId={runId} />
    </section>
  );
}

function aboutRun({ operation, startedAt, endedAt, usage, unpricedTokens }: RunSummary): string {
  const took = endedAt !== undefined && duration(endedAt - startedAt);
  const spent = costIfAny({ costUsd: usage.cost.total, unpricedTokens });
  return dotted(when(startedAt), operation !== "run" && operation, took, spent);
}

function Run({ route: { session }, snapshot, revision, runId }: Props & { runId: string }) {
  const { operation, background, setAside } = snapshot;
  const status = operation?.id === runId ? operation.status : undefined;
  const { value, error } = useLoaded(
    (context) => client.timeline(session, runId, context),
    [status, revision],
    status === "running" ? 500 : status || background ? 2000 : undefined,
  );
  const run = value && setAside ? cutOff(value) : value;
  const [limit, setLimit] = useState(PAGE_SPANS);
  const isGoing = run?.kind === "open" || run?.spans.some(({ endedAt }) => endedAt === undefined) === true;
  const clock = useNow(isGoing);
  if (!run) return <Empty title={error ?? ""} />;

  // This browser's clock can be behind the server's, and a background subagent can outlast its run.
  const lastAt = run.spans.reduce(
    (last, span) => Math.max(last, span.endedAt ?? span.startedAt),
    run.startedAt,
  );
  const now = Math.max(lastAt, run.endedAt ?? 0, isGoing ? clock : 0);
  const scale = timeScale(run, now);
  const isUndriven = setAside !== undefined || status === "resumable" || status === "blocked";
  return (
    <>
      <div class="title">
        <h2 class="name">{run.prompt || run.operation}</h2>
        <SessionBadge
          status={(status && (setAside ? "set_aside" : status)) ?? run.kind}
          retryAt={nextRetry(operation?.waits)}
        />
      </div>
      <p class="muted text">{spelled(dotted(run.actor, run.runId))}</p>
      <Problem text={error ?? run.error?.message} />
      <Figures run={run} endedAt={run.endedAt ?? now} />
      <div class="span axis" aria-hidden="true">
        <div class="step">Step</div>
        <div class="track">{scale.isShortened && "Long waits are drawn shorter"}</div>
        <div class="time">Time</div>
        <div class="cost">Cost</div>
      </div>
      <ol aria-label="Steps">
        {run.spans.slice(0, limit).map((span, index) => (
          <SpanRow
            key={index}
            route={{ session, lane: run.lane }}
            span={span}
            place={scale.place(span)}
            now={now}
            isUndriven={isUndriven}
          />
        ))}
      </ol>
      {run.spans.length > limit && (
        <button type="button" class="link" onClick={() => setLimit(limit + PAGE_SPANS)}>
          Show more of {counted(run.spans.length, "step")}
        </button>
      )}
    </>
  );
}

/** A run whose session is set aside. Only its next pickup will store that its work was cut off, and that may be days away. */
function cutOff(run: Timeline): Timeline {
  const isAtWork = (span: Span) => span.endedAt === undefined && spentOn(span) === "work";
  const startedAt = run.spans.findLast(isAtWork)?.startedAt;
  if (startedAt === undefined) return run;
  const spans = run.spans.map((span) =>
    isAtWork(span) ? { ...span, endedAt: startedAt, recovered: true } : span,
  );
  return { ...run, spans: [...spans, { kind: "downtime", name: "", startedAt, recovered: true }] };
}

function Figures({ run, endedAt }: { run: Timeline; endedAt: number }) {
  const { work, wait, downtime } = timeSpent(run, endedAt);
  const countOf = (...kinds: Span["kind"][]) =>
    run.spans.filter(({ kind, again }) => kinds.includes(kind) && !again).length;
  const figures = {
    Duration: duration(endedAt - run.startedAt),
    Working: duration(work),
    ...(wait > 0 && { Waiting: duration(wait) }),
    ...(downtime > 0 && { Downtime: duration(downtime) }),
    Cost: costOf({ ...run, costUsd: run.usage.cost.total }),
    Tokens: run.usage.totalTokens.toLocaleString(),
    Requests: countOf("request", "summary", "probe"),
    Tools: countOf("tool", "subagent"),
  };
  return (
    <dl class="figures">
      {Object.entries(figures).map(([title, figure]) => (
        <div key={title}>
          <dt>{title}</dt>
          <dd>{figure}</dd>
        </div>
      ))}
    </dl>
  );
}
