import type { LaneSnapshot } from "keelson";
import { useState } from "preact/hooks";
import type { RunSummary, Span } from "../src/client/index.ts";
import { client } from "./api.ts";
import { cost, counted, dotted, duration, when } from "./format.ts";
import { useLoaded, useNow } from "./hooks.ts";
import { Badge, Empty, Problem } from "./parts.tsx";
import { href, type Route } from "./route.ts";
import { timeScale } from "./time-scale.ts";

const PAGE_RUNS = 50;
const PAGE_SPANS = 300;
const KINDS: Record<Span["kind"], string> = {
  request: "Request",
  tool: "Tool",
  approval: "Approval",
  retry: "Retry",
  summary: "Request",
};

/** A lane's runs, and the timeline of the chosen one. */
export function Runs({ route, snapshot }: { route: Route & { session: string }; snapshot: LaneSnapshot }) {
  const { session, lane } = route;
  const [cursor, setCursor] = useState<string>();
  const { value, error } = useLoaded(
    (context) => client.runs(session, { lane, cursor, limit: PAGE_RUNS }, context),
    [cursor, snapshot.operation?.id, snapshot.lastResult?.runId],
  );
  const runId = route.run ?? value?.runs[0]?.runId;
  if (!value) return <Empty title={error ?? ""} />;
  if (runId === undefined) return <Empty title="No runs yet">A run starts with a message.</Empty>;
  return (
    <div class="runs">
      <nav aria-label="Runs">
        {cursor !== undefined && (
          <button type="button" class="link" onClick={() => setCursor(undefined)}>
            Newest runs
          </button>
        )}
        {value.runs.map((run) => (
          <a key={run.runId} href={href({ ...route, run: run.runId })} aria-current={run.runId === runId}>
            <time>{when(run.startedAt)}</time>
            <span class={`dot ${run.kind}`} role="img" aria-label={run.kind} />
            <span class="muted">{aboutRun(run)}</span>
          </a>
        ))}
        {value.cursor !== undefined && (
          <button type="button" class="link" onClick={() => setCursor(value.cursor)}>
            Earlier runs
          </button>
        )}
      </nav>
      <Timeline key={runId} session={session} runId={runId} open={snapshot.operation?.id === runId} />
    </div>
  );
}

function aboutRun({ operation, startedAt, endedAt, usage }: RunSummary): string {
  const kind = operation !== "run" && operation;
  return endedAt === undefined
    ? dotted(kind, "in progress")
    : dotted(kind, duration(endedAt - startedAt), cost(usage.cost.total));
}

function Timeline({ session, runId, open }: { session: string; runId: string; open: boolean }) {
  const { value: run, error } = useLoaded(
    (context) => client.timeline(session, runId, context),
    [],
    open ? 500 : undefined,
  );
  const [limit, setLimit] = useState(PAGE_SPANS);
  const now = useNow(open);
  if (!run) return <Empty title={error ?? ""} />;

  const endedAt = run.endedAt ?? now;
  const totalMs = endedAt - run.startedAt;
  const { placeOf, shortened } = timeScale(run.spans, run.startedAt, endedAt);
  const countOf = (...kinds: Span["kind"][]) => run.spans.filter(({ kind }) => kinds.includes(kind)).length;
  const figures = {
    Duration: duration(totalMs),
    Cost: cost(run.usage.cost.total) || "$0",
    Tokens: run.usage.totalTokens.toLocaleString(),
    Requests: countOf("request", "summary"),
    Tools: countOf("tool"),
    Retries: countOf("retry"),
    Recoveries: run.spans.filter(({ recovered }) => recovered).length,
  };
  return (
    <section class="timeline scroller">
      <div class="title">
        <h2 class="name">{run.prompt || run.operation}</h2>
        <Badge status={run.kind} />
      </div>
      <p class="muted">{dotted(when(run.startedAt), run.runId)}</p>
      <Problem text={run.error?.message} />
      <dl class="figures">
        {Object.entries(figures).map(([title, figure]) => (
          <div key={title}>
            <dt>{title}</dt>
            <dd>{figure}</dd>
          </div>
        ))}
      </dl>
      <table>
        <thead>
          <tr>
            <th>Step</th>
            <th>
              <div class="axis">
                <span>0</span>
                <span>{shortened ? "long waits are shortened" : duration(totalMs / 2)}</span>
                <span>{duration(totalMs)}</span>
              </div>
            </th>
            <th>Time</th>
            <th>Cost</th>
          </tr>
        </thead>
        <tbody>
          {run.spans.slice(0, limit).map((span, index) => {
            const until = span.endedAt ?? endedAt;
            const [from, to] = [placeOf(span.startedAt), placeOf(until)];
            const tone = span.recovered
              ? "recovered"
              : span.error
                ? "failed"
                : span.waiting
                  ? "waiting"
                  : span.kind;
            const note = span.recovered ? "Its process stopped, and this was recovered" : span.error;
            return (
              <tr key={index}>
                <td class="name" title={span.name}>
                  <span class="kind">{KINDS[span.kind]}</span> {span.name}
                </td>
                <td>
                  <div class="track">
                    <div
                      class={`bar ${tone} ${span.endedAt === undefined ? "going" : ""}`}
                      style={{ left: `${from * 100}%`, width: `${(to - from) * 100}%` }}
                    />
                  </div>
                  {note && (
                    <p class={`name why ${tone}`} title={note}>
                      {note}
                    </p>
                  )}
                </td>
                <td>{duration(until - span.startedAt)}</td>
                <td title={counted(span.tokens, "token")}>{cost(span.costUsd)}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
      {run.spans.length > limit && (
        <button type="button" class="link" onClick={() => setLimit(limit + PAGE_SPANS)}>
          Show more of {counted(run.spans.length, "step")}
        </button>
      )}
    </section>
  );
}
