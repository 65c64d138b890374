import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ListedRun } from "../../src/client/index.ts";
import { ActionButton } from "../action-button.tsx";
import { counted, spelled, when } from "../format.ts";
import { useLoaded } from "../hooks.ts";
import { Problem } from "../parts.tsx";
import { uncovered } from "../places.ts";
import { showRefusal } from "../refusals.tsx";
import { href } from "../route.ts";
import type { RunFilter } from "./filter.tsx";
import {
  MAX_RETRIES,
  nameOf,
  type Outcome,
  type Plan,
  planRetries,
  type Retries,
  type RunPage,
  retryEach,
  SKIPS,
} from "./retry.ts";

const TITLE = "Retry all failed runs";
const NAMED_AT_A_TIME = 100;
const REASONS_IN_A_LINE = 3;

interface Props extends Retries {
  readonly filter: RunFilter;
  readonly first: RunPage;
  onClose(): void;
}

interface Item {
  readonly run: ListedRun;
  readonly why?: string;
}
type Tried = Readonly<Record<Outcome["kind"], Item[]>>;

/** Counts the failed runs of a filter, asks, retries them, and reports. It lies over the list, so no row moves. */
export function RetryAll({ filter, first, outcomes, onOutcome, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [seen, setSeen] = useState(0);
  const { value: plan, error } = useLoaded(
    (context) => planRetries(filter, first, outcomes, setSeen, context),
    [],
  );
  const [stop] = useState(() => new AbortController());
  const [tried] = useState<Tried>(() => ({ retried: [], skipped: [], refused: [] }));
  const [phase, setPhase] = useState<"asking" | "retrying" | "stopping" | "over">("asking");
  useLayoutEffect(() => {
    dialog.current?.showModal();
    return () => {
      stop.abort();
      uncovered();
    };
  }, []);

  const start = async (runs: readonly ListedRun[]) => {
    setPhase("retrying");
    // The button that had the focus goes away.
    dialog.current?.focus();
    // A reload would end the work, and leave no word of how far it got.
    const askFirst = (event: Event) => event.preventDefault();
    addEventListener("beforeunload", askFirst);
    await retryEach(runs, stop, (run, outcome) => {
      tried[outcome.kind].push({ run, ...outcome });
      onOutcome(run, outcome);
    });
    removeEventListener("beforeunload", askFirst);
    if (dialog.current) setPhase("over");
    else showRefusal(TITLE, lastWords(runs, tried));
  };
  const halt = () => {
    stop.abort();
    setPhase("stopping");
  };
  const isAtWork = phase === "retrying" || phase === "stopping";
  const canStart = phase === "asking" && plan && plan.runs.length > 0 && plan.runs.length <= MAX_RETRIES;

  return (
    <dialog
      ref={dialog}
      class="retry-all"
      aria-labelledby={titleId}
      tabIndex={-1}
      onClose={onClose}
      onKeyDown={(event) => {
        // Escape stops the work, and must not take its report away.
        if (event.key !== "Escape" || !isAtWork) return;
        event.preventDefault();
        halt();
      }}
    >
      <h2 id={titleId}>{TITLE}</h2>
      <div class="scroller">
        <p class="muted">{describe(filter)}</p>
        <Problem text={error} />
        {!plan && !error && <p role="status">Counting… {counted(seen, "failed run")}</p>}
        {plan && phase === "asking" && <Question plan={plan} />}
        {plan && phase !== "asking" && <Report runs={plan.runs} tried={tried} isOver={phase === "over"} />}
      </div>
      {/* Each button has a place of its own, so that a late click on one cannot land on the next. */}
      <footer>
        {/* A server that hangs keeps it stopping, so Close does not wait for that. */}
        <button type="button" disabled={phase === "retrying"} onClick={() => dialog.current?.close()}>
          {phase === "asking" ? "Cancel" : "Close"}
        </button>
        {isAtWork && (
          // Stopping harms nothing and must be at once, so it is no ActionButton.
          <button type="button" class="danger" onClick={halt}>
            {phase === "stopping" ? "Stopping…" : "Stop"}
          </button>
        )}
        {canStart && (
          <ActionButton subject="retry-all" class="primary" onAction={() => start(plan.runs)}>
            Retry {counted(plan.runs.length, "run")}
          </ActionButton>
        )}
      </footer>
    </dialog>
  );
}

function describe({ since, until, actor, prefix }: RunFilter): string {
  const parts = [
    actor === undefined ? "Of any actor" : `Of the actor “${spelled(actor)}”`,
    prefix ? `in sessions that start with “${spelled(prefix)}”` : "in any session",
    since !== undefined && `from ${when(since)}`,
    until !== undefined && `before ${when(until)}`,
    since === undefined && until === undefined && "however old",
  ];
  return `${parts.filter(Boolean).join(", ")}. Runs that failed after the list was loaded are left out.`;
}

/** What a yes would cover. */
function Question({ plan: { runs, skipped } }: { plan: Plan }) {
  if (runs.length > MAX_RETRIES) {
    const most = MAX_RETRIES.toLocaleString();
    return <Problem text={`That is more than ${most} runs. Narrow the filter, or run keelson retry.`} />;
  }
  const sessions = new Set(runs.map(({ sessionId }) => sessionId)).size;
  return (
    <>
      {runs.length === 0 ? (
        <p role="status">None can be retried.</p>
      ) : (
        <p role="status">
          <strong>{counted(runs.length, "run")}</strong> in {counted(sessions, "session")} will ask the model
          again, which may call tools. The oldest failed at {when(runs.at(-1)?.endedAt ?? 0)}.
        </p>
      )}
      <Named title="Which runs" items={runs.map((run) => ({ run, why: run.error?.code }))} />
      {[...skipped].map(([skip, count]) => (
        <p key={skip} class="muted">
          {counted(count, "is", "are")} left out. {SKIPS[skip].why}
        </p>
      ))}
    </>
  );
}

function leftOf(runs: readonly ListedRun[], { retried, skipped, refused }: Tried): number {
  return runs.length - retried.length - skipped.length - refused.length;
}

function tally(runs: readonly ListedRun[], tried: Tried, wordsForLeft: string): string {
  const counts = Object.entries(tried).map(([words, { length }]) => [words, length] as const);
  return [...counts, [wordsForLeft, leftOf(runs, tried)] as const]
    .filter(([words, count]) => count > 0 || words === "retried")
    .map(([words, count]) => `${count.toLocaleString()} ${words}`)
    .join(", ");
}

/** The report in a line, for when the dialog has gone before the last reply. */
function lastWords(runs: readonly ListedRun[], tried: Tried): string {
  const reasons = [...new Set(tried.refused.map(({ why }) => why))].slice(0, REASONS_IN_A_LINE);
  return [`Stopped. ${tally(runs, tried, "not tried")}.`, ...reasons].join(" ");
}

function Report({ runs, tried, isOver }: { runs: readonly ListedRun[]; tried: Tried; isOver: boolean }) {
  const left = leftOf(runs, tried);
  return (
    <>
      <progress aria-label="Retries" max={runs.length} value={runs.length - left} />
      <p role="status" aria-busy={!isOver}>
        <strong>{isOver ? (left > 0 ? "Stopped." : "Done.") : "Retrying."}</strong>{" "}
        {tally(runs, tried, isOver ? "not tried" : "to go")}.
      </p>
      <p class="muted">
        {isOver
          ? "Each retry is a new run, which may fail again. Refresh the list to see them."
          : "Leaving this page stops it. The retries that have begun go on."}
      </p>
      <Named title="Refused" items={tried.refused} isOpen />
      <Named title="Skipped" items={tried.skipped} isOpen />
      {isOver && <Named title="Retried" items={tried.retried} />}
    </>
  );
}

/** Some runs by their sessions. A link opens another tab, so that the report stays; `opener` hands it the token. */
function Named({ title, items, isOpen }: { title: string; items: readonly Item[]; isOpen?: boolean }) {
  const [shown, setShown] = useState(NAMED_AT_A_TIME);
  return items.length === 0 ? null : (
    <details open={isOpen}>
      <summary>
        {title} ({items.length.toLocaleString()})
      </summary>
      <ul aria-label={title}>
        {items.slice(0, shown).map(({ run, why }) => (
          <li key={nameOf(run)}>
            <a href={href({ session: run.sessionId, lane: run.lane })} target="_blank" rel="noopener opener">
              {spelled(run.sessionId)}
            </a>{" "}
            <span class="muted">{why}</span>
          </li>
        ))}
      </ul>
      {items.length > shown && (
        <button type="button" class="link" onClick={() => setShown(2 * shown)}>
          Show more
        </button>
      )}
    </details>
  );
}
