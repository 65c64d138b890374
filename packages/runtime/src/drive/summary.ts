import {
  blankResponse,
  changesFor,
  concludeSummary,
  decideSummary,
  dropSummary,
  estimatedSize,
  intendSummary,
  type Model,
  modelName,
  nextTrial,
  type OperationState,
  type RequestIntent,
  readTranscript,
  refusedSummary,
  type SummaryDecision,
  type SummaryMaterial,
  type SummarySource,
  type SummaryTask,
  settleSummary,
  summarisable,
  summaryPrompt,
  summarySource,
  summaryTrial,
  textTokens,
} from "@keelson/core/internal";
import { type Entry, errorMessage, frozen, InvalidInput, type Message, optionalText } from "@keelson/session";
import { HookFailed } from "../errors.ts";
import { prepareAttempt, rememberAddress } from "./attempt.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { chooseModel, noteResponse } from "./fallback.ts";
import { transformContext } from "./prompt.ts";
import { purposeOf } from "./request.ts";
import { runHook } from "./run-hook.ts";
import { effect, type Preparation, type Step, withEffects } from "./step.ts";
import { streamResponse } from "./stream.ts";

/** `summary.deciding`: asks the hook whether it declines or supplies the summary. */
export function* prepareSummary(drive: Drive, task: SummaryTask): Preparation<Step> {
  const source = readSource(drive, task);
  if ("plan" in source) return source;
  const { goal, customInstructions } = task;
  let decision: SummaryDecision = {};
  const firstWins = <Event>(event: Event, answer: SummaryDecision) => {
    const summary = optionalText(answer.summary, "The summary");
    if (!answer.decline && summary === undefined) return event;
    if (!answer.decline && !summary?.trim())
      throw new InvalidInput("Its summary is blank. Return one, or nothing.");
    decision = { decline: answer.decline, summary };
    return undefined;
  };
  if (goal.kind === "compaction") {
    const { reason, tokensBefore } = goal;
    yield* runHook(
      drive,
      "before_compaction",
      { ...source, reason, tokensBefore, customInstructions },
      firstWins,
    );
  } else {
    const { previousSummary, messages } = source;
    const event = { previousSummary, messages, targetId: goal.targetId, customInstructions };
    yield* runHook(drive, "before_navigation", event, firstWins);
  }
  const material = yield* effect(() => materialOf(drive, task, source));
  return { name: "decide", plan: (tx) => decideSummary(tx, decision, material) };
}

/** `summary.ready`: prepare, commit the intent, stream, commit the outcome. */
export async function requestSummary(
  drive: Drive,
  { task, capture }: OperationState<"summary.ready">,
): Promise<void> {
  const source = readSource(drive, task);
  if ("plan" in source) return drive.take(source);
  const purpose = purposeOf(task);
  let messages: readonly Message[];
  try {
    // What an application keeps from the provider in a turn must not reach it in a summary.
    ({ messages } = await withEffects(
      transformContext(drive, { purpose, messages: source.messages, systemPrompt: "" }),
    ));
  } catch (error) {
    if (error instanceof Interrupted || error instanceof HookFailed) throw error;
    return drive.take(failed("toProviderMessages", error));
  }
  // The model went away while the hook ran. The drive suspends when it looks again.
  if (!drive.shared.findModel(drive.operation.state.capture.model)) return;
  const choice = await withEffects(chooseModel(drive, drive.lane.draft()));
  const { model } = choice;
  const scale = scaleOf(drive, model);
  const { reserveTokens } = drive.operation.meta.settings.compaction;
  const changes = changesFor(drive.lane.transcript, model);
  const asked = summaryPrompt(
    { ...source, messages: summarisable(messages, changes) },
    task,
    model,
    reserveTokens,
    scale,
  );
  const tokens = textTokens(asked.systemPrompt + asked.text) * scale;
  const refused = () => refusedSummary(modelName(model), asked, changes);
  const move = nextTrial(drive.lane.draft(), model, changes, refused);
  if (move && !("prompt" in move))
    return drive.take({ name: "conclude", plan: (tx) => concludeSummary(tx, model, move) });
  const trial = move && summaryTrial(move);
  const draft = drive.lane.draft();
  const record = frozen<Message[]>([
    { role: "user", content: [{ type: "text", text: asked.text }], timestamp: draft.now },
  ]);
  const question = {
    purpose,
    systemPrompt: asked.systemPrompt,
    messages: () => record,
    size: estimatedSize(tokens),
    tools: [],
    thinkingLevel: "off",
  } as const;
  const ready = await withEffects(prepareAttempt(drive, draft, choice, question, trial));
  if ("plan" in ready) return drive.take(ready);
  const material = await materialOf(drive, task, source);

  let intent: RequestIntent | undefined;
  await drive.take({
    name: "request",
    intends: true,
    plan(tx) {
      if (tx.operation.state.capture.model === capture.model) intent = intendSummary(tx, model, trial);
    },
  });
  if (!intent) return;

  const response = await streamResponse(drive, purpose, blankResponse(intent), ready.call);
  noteResponse(drive, model, ready.options, response);
  await drive.settle("settle", (tx) => {
    rememberAddress(tx, drive, model);
    settleSummary(tx, response, asked.stopsAt, material);
  });
}

/** The transcript that a navigation moves to, unless its target is the tip. Entries never change, so it stays true. */
export async function readBranch(
  { lane, shared, context }: Drive,
  targetId: string | null,
): Promise<Entry[] | undefined> {
  if (targetId === lane.state.tipId) return undefined;
  return readTranscript(shared.session, targetId, shared.entryMemory(), context);
}

async function materialOf(
  drive: Drive,
  { goal }: SummaryTask,
  source: SummarySource,
): Promise<SummaryMaterial> {
  return { source, branch: goal.kind === "navigation" ? await readBranch(drive, goal.targetId) : undefined };
}

/** What the task covers, or if a projector throws, the step that fails it. */
function readSource({ lane }: Drive, task: SummaryTask): SummarySource | Step {
  try {
    return frozen(summarySource(lane.transcript, lane.settings.projectors, task.goal));
  } catch (error) {
    return failed("An entry projector", error);
  }
}

/** A projector that throws on an entry which the summary does not cover is no reason to give the summary up. */
function scaleOf({ lane }: Drive, model: Model): number {
  try {
    return lane.draft().contextFor(model).scale;
  } catch {
    return 1;
  }
}

function failed(what: string, error: unknown): Step {
  return { name: "fail", plan: (tx) => dropSummary(tx, "failed", `${what} failed: ${errorMessage(error)}`) };
}
