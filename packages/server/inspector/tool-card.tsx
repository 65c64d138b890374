import type { ApprovalDecision, Wait } from "keelson";
import { isUnknownOutcome } from "keelson/core";
import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Subagent } from "../src/client/index.ts";
import type { Call } from "./calls.ts";
import { Data } from "./data.tsx";
import { costIfAny, dotted, duration, pretty, spelled, when } from "./format.ts";
import { Content, Text } from "./parts.tsx";
import { href } from "./route.ts";
import { SubagentBadge, useSubagentsOf } from "./subagents.tsx";

const PREVIEW_CHARS = 200;

interface Props {
  readonly session: string;
  readonly call: Call;
  /** The route names it. */
  readonly isMarked: boolean;
}

/** A tool call: one line, which opens to its arguments and output. */
export function ToolCard({ session, call, isMarked }: Props) {
  const { toolName, args = call.written } = call;
  const state = stateOf(call);
  const subagents = useSubagentsOf(call.invocationId);
  const isPlain = subagents.length === 0;
  const [choice, setChoice] = useState<boolean>();
  const wantsLook = state === "failed" || state === "denied" || state === "unknown";
  // A subagent's own line says more than its arguments would.
  const open = choice ?? (wantsLook || (isPlain && (isMarked || state === "running")));
  const preview = useMemo(() => args !== undefined && oneLine(args), [args]);
  const summary = useRef<HTMLElement>(null);
  useEffect(() => {
    if (!isMarked) return;
    setChoice(undefined);
    summary.current?.scrollIntoView({ block: "center" });
    summary.current?.focus({ preventScroll: true });
  }, [isMarked]);
  return (
    <article class={`tool ${state}`} aria-current={isMarked || undefined}>
      <details open={open} onToggle={({ currentTarget }) => currentTarget.open !== open && setChoice(!open)}>
        <summary ref={summary}>
          <span class="mark" role="img" aria-label={state} />
          <strong>{spelled(toolName)}</strong>
          <span class="name">{isPlain && preview}</span>
          <span class="note">{spelled(noteOn(call, state))}</span>
        </summary>
        {open && <Fields session={session} call={call} />}
      </details>
      {subagents.map((subagent) => (
        <SubagentLine key={subagent.runId} session={session} subagent={subagent} />
      ))}
    </article>
  );
}

function SubagentLine({ session, subagent }: { session: string; subagent: Subagent }) {
  const { lane, task, background } = subagent;
  return (
    <div class="delegated">
      <SubagentBadge subagent={subagent} />
      <a href={href({ session, lane })}>{task || "Its lane"}</a>
      <span class="note">{dotted(background ? "background subagent" : "subagent", costIfAny(subagent))}</span>
    </div>
  );
}

function oneLine(value: unknown): string {
  return pretty(value).replace(/\n */g, " ").slice(0, PREVIEW_CHARS);
}

function stateOf({ result, approval, isDecided, isSetAside, waits = [] }: Call) {
  if (!result) return isDecided || waits.length > 0 ? "waiting" : isSetAside ? "unknown" : "running";
  if (approval && approval.decision !== "approved") return "denied";
  if (isUnknownOutcome(result)) return "unknown";
  return result.isError ? "failed" : "completed";
}

function noteOn(call: Call, state: ReturnType<typeof stateOf>): string {
  const { approval, external, recovered, result, startedAt, waited, waits = [], redactedAt } = call;
  const took = result && startedAt !== undefined && !recovered && duration(result.timestamp - startedAt);
  return dotted(
    approval && decided(approval),
    external?.by && `Answered by ${external.by}`,
    (state === "running" || state === "failed") && state,
    state === "unknown" && "outcome unknown",
    call.isDecided && "decided, and yet to start",
    ...waits.map(waitingFor),
    recovered && "after a restart",
    took && (waited || external ? `${took} with its wait` : took),
    redactedAt !== undefined && "redacted",
  );
}

function decided({ decision, by, args }: ApprovalDecision): string {
  if (decision === "expired") return "Nobody decided in time";
  const what = decision === "denied" ? "Denied" : args ? "Edited and approved" : "Approved";
  return by ? `${what} by ${by}` : what;
}

function waitingFor(wait: Wait): string | undefined {
  if (wait.kind === "approval") return "undecided";
  if (wait.kind === "external") return "unanswered";
  if (wait.kind === "sleep") return `sleeps until ${when(wait.until)}`;
  return wait.kind === "signal" ? dotted("awaits a signal", wait.name) : undefined;
}

function Fields({ session, call }: Omit<Props, "isMarked">) {
  const { written, args = written, approval, result, partialResult, causes, isStored } = call;
  const output = result ?? partialResult;
  const [before, after] = useMemo(
    () => [written, args].map((value) => (value === undefined ? undefined : pretty(value))),
    [written, args],
  );
  const isChanged = before !== undefined && before !== after;
  return (
    <dl>
      {isChanged && (
        <Field title="Model wrote">
          <Text class="code muted" text={before} />
        </Field>
      )}
      <Field title={isChanged ? (approval?.args ? "Edited to" : "Changed to") : "Arguments"}>
        {after ? <Text class="code" text={after} /> : <p class="muted">They are in an earlier entry.</p>}
      </Field>
      {approval && (
        <Field title="Decided">
          <Text class="code" text={dotted(when(approval.decidedAt), approval.reason)} />
        </Field>
      )}
      {output && (
        <Field title={result ? "Result" : "So far"}>
          <Content class="code" content={output.content} />
        </Field>
      )}
      {causes && (
        <Field title="Caused by">
          <Text class="code" text={causes.join("\n")} />
        </Field>
      )}
      {(output?.details !== undefined || result?.leftOut) && (
        <Field title="Details">
          <Data data={output?.details} leftOut={result?.leftOut} session={isStored && session} />
        </Field>
      )}
    </dl>
  );
}

function Field({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <>
      <dt>{title}</dt>
      <dd>{children}</dd>
    </>
  );
}
