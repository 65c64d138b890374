// What a caller who is no operator does not see. Of a failure they get that it happened, and its code: its text comes
// from a provider, a hook or a store, and can name an account, a key or a path. Of a sleep or a signal they get no name,
// which the application chose and may have put a secret in. Delayed messages and schedules are an operator's plans.
// `metadata` is the application's note to its own tools, and may be another actor's.
//
// Each field is named here. A search by key would also change a tool's own arguments and details.
import type {
  Entry,
  HostWatch,
  LaneSnapshot,
  Message,
  OperationProgress,
  OperationResult,
  Wait,
  WatchEvent,
} from "keelson";
import type { EntryPage, RunPage, Timeline } from "keelson/read";

type Failure = NonNullable<OperationResult["error"]>;

const WITHHELD = "The cause is shown only to operators.";
const OPERATORS_EVENTS: readonly WatchEvent["type"][] = ["wait_error", "timer_update"];

/** How a failed operation is put to such a caller. */
export const failureNotice = ({ code }: Failure) => `The run failed (${code}).`;

/** A page of entries, without the text of any failure. */
export function withholdFromEntries(page: EntryPage): EntryPage {
  return { ...page, entries: page.entries.map(withholdFromEntry) };
}

/** A page of runs, without the text of any failure. */
export function withholdFromRuns(page: RunPage): RunPage {
  return { ...page, runs: page.runs.map(fromRun) };
}

/** A timeline, without the text of any failure. A call's error stays: it is a result, which the model saw too. */
export function withholdFromTimeline(timeline: Timeline): Timeline {
  const spans = timeline.spans.map((span) => ({
    ...span,
    name: span.kind === "sleep" || span.kind === "signal" || span.kind === "quota" ? "" : span.name,
    error: span.error === undefined || span.invocationId !== undefined ? span.error : WITHHELD,
  }));
  return { ...fromRun(timeline), spans };
}

/** Waits, without the names of sleeps and signals, and the keys of quotas. */
export function withholdFromWaits<Each extends Wait>(waits: readonly Each[]): Each[] {
  return waits.map((wait) => {
    if (wait.kind === "quota") return { ...wait, key: "" };
    return "name" in wait ? { ...wait, name: "" } : wait;
  });
}

/** The same watch, with only what any reader may see. */
export function withholdFromWatch(watch: HostWatch): HostWatch {
  return {
    snapshot: fromSnapshot(watch.snapshot),
    ended: watch.ended,
    start: (listener) =>
      watch.start((event, context) =>
        OPERATORS_EVENTS.includes(event.type) ? undefined : listener(fromEvent(event), context),
      ),
    unsubscribe: () => watch.unsubscribe(),
  };
}

function fromEvent(event: WatchEvent): WatchEvent {
  switch (event.type) {
    case "resync":
      return { ...event, snapshot: fromSnapshot(event.snapshot) };
    case "operation_update":
      return fromProgress(event);
    case "run_suspend":
      return "waits" in event ? fromProgress(event) : event;
    case "tool_end":
      return { ...event, causes: undefined };
    case "entry_added":
      return { ...event, entry: withholdFromEntry(event.entry) };
    case "message_start":
    case "message_end":
      return { ...event, message: fromMessage(event.message) };
    case "run_end":
    case "navigation_end":
    case "compaction_end":
      return event.result ? { ...event, result: fromResult(event.result) } : event;
    default:
      return "error" in event ? { ...event, error: WITHHELD } : event;
  }
}

function fromProgress<Progress extends Pick<OperationProgress, "waits">>(progress: Progress): Progress {
  return progress.waits ? { ...progress, waits: withholdFromWaits(progress.waits) } : progress;
}

function fromSnapshot({ timers: _timers, timersLeftOut: _leftOut, ...snapshot }: LaneSnapshot): LaneSnapshot {
  const { transcript, operation, lastResult } = snapshot;
  return {
    ...snapshot,
    operation: operation && {
      ...fromProgress(operation),
      finishedTools: operation.finishedTools.map(({ causes: _causes, ...finished }) => finished),
    },
    // Frozen, so that folding an event into the snapshot does not copy each entry.
    transcript: Object.freeze(transcript.map(withholdFromEntry)),
    lastResult: lastResult && fromResult(lastResult),
  };
}

function fromResult({ metadata: _metadata, terms: _terms, ...result }: OperationResult): OperationResult {
  const { finalMessage } = result;
  return { ...fromRun(result), finalMessage: finalMessage && fromMessage(finalMessage) };
}

function fromRun<Run extends { readonly error?: Failure }>(run: Run): Run {
  return run.error ? { ...run, error: { code: run.error.code, message: failureNotice(run.error) } } : run;
}

/** An entry, without its metadata or the text of any failure. */
export function withholdFromEntry(entry: Entry): Entry {
  if (entry.type === "compaction") return { ...entry, retainedTail: entry.retainedTail.map(fromMessage) };
  if (entry.type !== "message") return entry;
  const message = fromMessage(entry.message);
  if (message === entry.message && entry.metadata === undefined && entry.causes === undefined) return entry;
  const { metadata: _metadata, causes: _causes, ...shown } = entry;
  return { ...shown, message };
}

function fromMessage<Kind extends Message>(message: Kind): Kind {
  return "errorMessage" in message && message.errorMessage ? { ...message, errorMessage: WITHHELD } : message;
}
