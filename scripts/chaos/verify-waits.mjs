// Judges the waits of a chaos run by what the senders were told, and what the tools and the model logged.
import { KINDS, kindOf } from "./kinds.mjs";

/** A wait that time ends may meet one takeover, and then another. */
const LATE_LIMIT_MS = 45_000;
/** A worker that was paused just as it began a tool goes on with it, before it learns that it was replaced. */
const AFTER_PAUSE_MS = 1000;

/** Joins each message with the log's records of it. `of(type, wait)` gives some of those, in order. */
export function storiesOf(sent, log) {
  const records = new Map(sent.map(({ text }) => [text, []]));
  for (const record of log) records.get(record.message)?.push(record);
  return sent.map((message) => ({
    ...message,
    kind: kindOf(message.text),
    of: (type, wait) =>
      records.get(message.text).filter((record) => record.type === type && (!wait || record.wait === wait)),
  }));
}

/** The promises about waits that a finished run has broken, one line each. */
export function* findWaitViolations(sent, log, faults) {
  for (const story of storiesOf(sent, log)) {
    const { tool, isGated } = KINDS[story.kind];
    const checks =
      { nap: [checkSteps, checkWaits], listen: [checkSteps, checkWaits, checkSignal] }[tool] ?? [];
    if (tool?.startsWith("ask")) checks.push(checkExternal);
    if (isGated) checks.push(checkDecision);
    for (const check of checks) for (const problem of check(story, faults)) yield `${story.text}: ${problem}`;
  }
}

function* checkSteps({ of }, faults) {
  const [waited] = of("wait");
  if (!waited) return yield "its tool never got to its wait";
  const wasPaused = ({ worker, at }) =>
    faults.some(
      (fault) =>
        fault.name === "SIGSTOP" && fault.worker === worker && Math.abs(at - fault.endedAt) < AFTER_PAUSE_MS,
    );
  if (of("step").some((step) => step.at > waited.at && !wasPaused(step)))
    yield "a step that had resolved ran again";
}

function* checkWaits({ of }) {
  for (const wait of new Set(of("wait").map((record) => record.wait))) {
    const [{ at, ms }] = of("wait", wait);
    const [ended, ...again] = of("woke", wait);
    if (!ended) yield `its ${wait} wait never ended`;
    else if (again.some(({ value }) => value !== ended.value)) yield `its ${wait} wait had two outcomes`;
    else if (ended.value !== undefined) continue;
    else if (ms === undefined) yield `its ${wait} wait has no timeout, and timed out`;
    else if (ended.at < at + ms) yield `its ${wait} wait ended ${at + ms - ended.at} ms early`;
    else if (ended.at > at + ms + LATE_LIMIT_MS) yield `its ${wait} wait ended ${ended.at - at - ms} ms late`;
  }
}

function* checkSignal({ text, calls, of }) {
  yield* checkRepeat("signal", calls);
  const takers = ["first", "second"].flatMap((wait) => of("woke", wait).find(({ value }) => value) ?? []);
  if (takers.length !== 1) return yield `its one signal was taken by ${takers.length} waits`;
  const [{ wait, value, at }] = takers;
  if (value !== `for ${text}`) yield `it took the signal "${value}"`;
  if (at < calls[0].at) yield "it took a signal before that was sent";
  // The stored deadline is no earlier than this, since the tool logs a wait before it begins it.
  const [first] = of("wait", "first");
  if (wait === "second" && calls[0].repliedAt < first.at + first.ms)
    yield "a signal that was stored before the deadline lost";
}

/** A call that had to be sent again may have been stored by a try whose reply was lost. */
function* checkRepeat(name, [first, repeat]) {
  if (first.refusal) yield `its ${name} was refused with ${first.refusal}`;
  if (first.duplicate && first.tries === 1) yield `its new ${name} was called a duplicate`;
  if (!repeat.duplicate) yield `its repeated ${name} was not called a duplicate`;
}

function* checkDecision({ calls, of }) {
  const [decision, ...later] = calls.filter(({ refusal }) => refusal !== "ApprovalNotFound");
  if (!decision || decision.refusal) return yield "its first decision was refused";
  if (later.find(({ name }) => name !== decision.name)?.refusal !== "ApprovalConflict")
    yield "the opposite decision was not refused as a conflict";
  const [charge] = of("charge");
  if (charge && decision.name === "deny") yield "its denied tool ran";
  else if (charge && charge.at < decision.at) yield "its tool ran before it was approved";
}

function* checkExternal({ kind, calls, of }) {
  const shown = of("request").filter(({ external }) => external);
  if (shown.length === 0) return yield "the model was never shown a result of its external call";
  if (calls.length > 0 && calls.at(-1).refusal !== "ResolveConflict")
    yield "a result that came second was not refused as a conflict";
  if (kind === "expired") {
    if (shown.some(({ external }) => !external.isError)) yield "its external call timed out with no error";
    if (shown[0].at < of("request")[0].at + KINDS.expired.ms) yield "its external call timed out early";
  } else {
    yield* checkRepeat("result", calls);
    if (shown.some(({ external }) => external.isError || external.text !== calls[0].result))
      yield "the model was not shown the first result of its external call";
  }
}
