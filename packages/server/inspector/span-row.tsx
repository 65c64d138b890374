import type { Span, Subagent } from "../src/client/index.ts";
import { costIfAny, counted, dotted, duration, spelled, when } from "./format.ts";
import { href, type Route } from "./route.ts";
import { SubagentBadge } from "./subagents.tsx";
import { spentOn } from "./time-scale.ts";

const KINDS: Record<Span["kind"], string> = {
  request: "Request",
  summary: "Summary",
  probe: "Probe",
  tool: "Tool",
  subagent: "Subagent",
  approval: "Approval",
  external: "Answer",
  sleep: "Sleep",
  signal: "Signal",
  child: "Wait",
  quota: "Quota",
  retry: "Retry wait",
  deferred: "Deferred",
  downtime: "Downtime",
};

interface Props {
  /** The session and the lane of its run. */
  readonly route: Route;
  readonly span: Span;
  readonly place: { readonly left: number; readonly width: number; readonly isCut: boolean };
  readonly now: number;
  /** Its run is open, and this server is not driving it. */
  readonly isUndriven: boolean;
}

/** One step of a timeline. All that its bar shows is also said in words. */
export function SpanRow({ route, span, place, now, isUndriven }: Props) {
  const { kind, name, startedAt, endedAt, invocationId: call, subagents = [] } = span;
  const use = spentOn(span);
  const isTimed = !span.untimed && !(span.recovered && use === "work");
  const inDoubt = isUndriven && use === "work" && endedAt === undefined && subagents.length === 0;
  const note = dotted(
    span.inPlaceOf && `In place of ${span.inPlaceOf}`,
    inDoubt ? "No outcome yet. Another process is at work on it, or has stopped" : noteOn(span),
    !span.recovered && span.error,
  );
  return (
    <li class={`span ${toneOf(span)}`}>
      <div class="step name" title={dotted(name, when(startedAt))}>
        <span class="kind">{labelOf(span)}</span>{" "}
        {call ? <a href={href({ ...route, call })}>{spelled(name) || "its call"}</a> : spelled(name)}
      </div>
      <div class="track" aria-hidden="true">
        <div
          class={`mark ${use}${place.isCut ? " cut" : ""}${endedAt === undefined ? " going" : ""}`}
          style={{ left: `min(${place.left * 100}%, 100% - 3px)`, width: `${place.width * 100}%` }}
        />
      </div>
      <div class="time">{isTimed ? duration((endedAt ?? now) - startedAt) : "unknown"}</div>
      <div class="cost" title={counted(span.tokens, "token")}>
        {costIfAny(span)}
      </div>
      {note && <p class="note">{note}</p>}
      {kind === "subagent" &&
        subagents.map((child) => <ChildLink key={child.runId} session={route.session} subagent={child} />)}
    </li>
  );
}

function ChildLink({ session, subagent }: { session: string | undefined; subagent: Subagent }) {
  const { lane, runId, task, background } = subagent;
  return (
    <p class="note child">
      <a href={href({ session, lane, view: "timeline", run: runId })}>{task || "Its timeline"}</a>{" "}
      <SubagentBadge subagent={subagent} /> {background && "in the background"}
    </p>
  );
}

function labelOf({ kind, again, inPlaceOf }: Span): string {
  if (again === "replay" && kind === "tool") return "Replay";
  return inPlaceOf && kind === "request" ? "Fallback" : KINDS[kind];
}

function toneOf(span: Span): string {
  if (span.unknownOutcome) return "is-unknown";
  if (span.kind === "downtime") return "is-down";
  if (span.recovered || span.again === "replay")
    return span.recovered || !span.error ? "is-redone" : "is-failed";
  if (span.error) return "is-failed";
  if (spentOn(span) === "wait") return "is-wait";
  return span.invocationId ? "is-call" : "is-request";
}

/** What an operator needs to know of a span, beyond its error. */
function noteOn(span: Span): string | false | undefined {
  const { kind, recovered, again, startedAt, endedAt } = span;
  if (kind === "downtime") {
    const why = recovered ? "Its process stopped" : "It could go on, but no process took it up";
    const time =
      endedAt === undefined ? `since ${when(startedAt)}` : `from ${when(startedAt)} until ${when(endedAt)}`;
    return `${why}. No sign of life ${time}`;
  }
  if (recovered && span.unknownOutcome)
    return "Outcome unknown. Its process stopped and it was not run again, so check whether it took effect";
  // A subagent's call is replayed, but the subagent's own run does not start over.
  if (kind === "subagent" && again === "replay") return "Goes on where it stopped";
  if (recovered) return "Cut off when its process stopped";
  if (span.untimed) return "Run again. Its time is within the downtime";
  if (again) return again === "replay" ? "Run again, which its tool says is safe" : "Goes on after its wait";
  if (kind === "probe") return "Looks for what the provider refuses";
  return spentOn(span) === "wait" && noteOnWait(span);
}

function noteOnWait({ kind, endedAt, until, decision, by }: Span): string | false {
  if (decision) {
    const word = { approved: "Approved", denied: "Denied", expired: "Expired" }[decision];
    return by ? `${word} by ${spelled(by)}` : word;
  }
  if (by) return `Answered by ${spelled(by)}`;
  if (kind === "child") return "Its subagent waits";
  const hasTimeout = kind === "approval" || kind === "external" || kind === "signal";
  if (endedAt !== undefined) return hasTimeout && until !== undefined && endedAt >= until && "Timed out";
  if (until === undefined) return "Still waiting";
  return `${hasTimeout ? "Still waiting, at most until" : "Until"} ${when(until)}`;
}
