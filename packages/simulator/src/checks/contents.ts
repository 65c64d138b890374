// What a request must contain. A turn's request is held to the view of its branch, and each summary to the view that it
// replaces. So by induction, all that was ever said on a branch is in the request or behind one of its summaries.
import type { ModelRequest } from "@keelson/core";
import { type Message, messageText, type NewEntry, type ToolCall } from "@keelson/session";
import { marksIn, tokenOf, wordsOf } from "../application/marks.ts";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import {
  ancestry,
  describeItems,
  foreignIn,
  type Item,
  misplacedIn,
  missingFrom,
  refusalNotesIn,
  viewAt,
} from "./view.ts";
import { isRefusal } from "./witness.ts";

/** A request of one operation, with the view of its lane. */
export interface Subject {
  readonly request: ModelRequest;
  readonly runId: string;
  readonly view: readonly Item[];
  readonly isFallback: boolean;
}

const CUT_NOTE = "This model cannot be shown the whole conversation";

export function checkContents(run: Run, subject: Subject) {
  const { request } = subject;
  const texts = request.messages.map(wordsOf);
  // One kind of probe shuffles the characters of each text, which can spell anything.
  const isNoise = request.probe && texts.at(-1)?.includes("Reply with the word OK.");
  if (!isNoise) checkNothingForeign(run, subject, `${request.systemPrompt}\n${texts.join("\n")}`);
  if (request.purpose !== "turn" || request.probe) return;
  checkNothingLost(run, subject, texts);
  checkNewest(run, subject, texts.join("\n"));
  checkPairs(run, subject);
}

function checkNothingForeign({ world, witness }: Run, { request, runId, view }: Subject, text: string) {
  const isOwnPart = (mark: string) =>
    request.purpose !== "turn" && witness.summaries.get(mark)?.runId === runId;
  const foreign = foreignIn(text, view, isOwnPart);
  world.check("a request holds nothing foreign", !foreign, `${runId} shows ${foreign}`);
  if (witness.hooks.has("transform_context"))
    world.check("what a hook hides is not sent", !/secret\d+;/.test(text), runId);
  const senders = witness.origins.get(runId)?.senders ?? [];
  const names = senders.flatMap(({ actor = [], metadata = {} }) => [actor, Object.values(metadata)].flat());
  const tells =
    names.some((name) => new RegExp(`\\b${name}\\b`).test(text)) ||
    request.messages.some((message) => "actor" in message || "metadata" in message);
  world.check("no model is told who sent a message", !tells, runId);
}

function checkNothingLost({ world, witness }: Run, subject: Subject, texts: readonly string[]) {
  const { request, runId, view, isFallback } = subject;
  const text = texts.join("\n");
  const notes = witness.refusers.has(request.model.id) ? refusalNotesIn(text) : 0;
  const cut = isFallback ? texts.findIndex((each) => each.includes(CUT_NOTE)) : -1;
  const misplaced = misplacedIn(cut < 0 ? text : texts.toSpliced(cut, 1).join("\n"), view);
  world.check("a request is in the order of its history", !misplaced, `${runId} shows ${misplaced}`);
  // The note of a cut can be refused as any message can, and then nothing says where the cut is.
  if (isFallback && cut < 0 && notes > 0) return;

  let owed = view;
  if (cut >= 0) {
    // A fallback with a small window gets the newest part whole, the user's last words, and each call of the run.
    const first = marksIn(texts.slice(cut + 1).join("\n")).find((mark) => !mark.startsWith("task"));
    const from = first ? view.findLastIndex(({ marks }) => marks.includes(first)) : view.length - 1;
    const lastWords = view.findLast(({ message }) => message?.role === "user");
    const ownCalls = ({ entry, message, marks }: Item) =>
      entry.type === "message" && message?.role === "assistant" && witness.placedBy.get(entry.id) === runId
        ? marks.filter((mark) => mark.startsWith("call"))
        : [];
    const isLast = (item: Item) => item === lastWords && view.slice(view.indexOf(item) + 1).every(hasMessage);
    owed = view.map((item, at) => (at >= from || isLast(item) ? item : { ...item, marks: ownCalls(item) }));
    world.count("omissions", "a fallback's window");
  }
  const missing = missingFrom(text, owed);
  if (missing.length > 0) world.count("omissions", "a refusal");
  const detail = () => `${runId} lacks ${describeItems(missing)}`;
  world.check("a request holds all of its history", missing.length <= notes, detail);
}

const hasMessage = ({ message }: Item) => message !== undefined;

/** An answer that ignored a part of its prompt would look like any other, so no refusal excuses this. */
function checkNewest({ world, witness }: Run, { runId, view }: Subject, text: string) {
  const newest = view.at(-1);
  if (newest?.entry.type !== "message" || newest.message?.role !== "user") return;
  if (witness.placedBy.get(newest.entry.id) !== runId) return;
  const detail = () => `${runId} lacks ${describeItems([newest])}`;
  world.check("the newest message is kept as it is", missingFrom(text, [newest]).length === 0, detail);
}

/** Each call is shown with its own result, and one that failed is not shown as a success. */
function checkPairs({ world }: Run, { request, runId, view }: Subject) {
  const stored = resultsByCall(view.flatMap(({ message }) => message ?? []));
  for (const [serial, shown] of resultsByCall(request.messages)) {
    const result = stored.get(serial);
    const text = messageText(shown);
    if (serial === undefined || refusalNotesIn(text) > 0) continue;
    const own = result ? marksIn(messageText(result)) : [];
    const isOwn = marksIn(text).every((mark) => own.includes(mark) || /^(call|task)/.test(mark));
    const failed = shown.isError || text.includes("This call failed.");
    const holds = isOwn && failed === (result?.isError ?? true) && !(result && text.startsWith("No result"));
    world.check("each call is shown with its result", holds, () => `${runId}, call ${serial}: ${text}`);
  }
}

/** The results of a response follow it in the order of its calls. */
function resultsByCall(messages: readonly Message[]) {
  const results = new Map<unknown, Extract<Message, { role: "toolResult" }>>();
  let calls: ToolCall[] = [];
  for (const message of messages) {
    if (message.role === "assistant") calls = message.content.filter((block) => block.type === "toolCall");
    else if (message.role === "toolResult") results.set(calls.shift()?.arguments.serial, message);
  }
  return results;
}

/** A summary was made from all that it replaces, and from nothing else. */
export function checkSummary(run: Run, entry: NewEntry) {
  if (entry.type !== "compaction" && entry.type !== "branch_summary") return;
  const { world, witness } = run;
  const replaced = entry.type === "compaction" ? viewAt(run, entry.parentId) : leftBehind(run, entry);
  const tail = entry.type === "compaction" ? entry.retainedTail.map(wordsOf).join("\n") : "";
  const text = `${sourceOf(run, entry.summary, replaced)}\n${tail}`;
  const missing = missingFrom(text, replaced);
  const notes = witness.refusers.size > 0 ? refusalNotesIn(text) : 0;
  const detail = () => `the ${entry.type} lacks ${describeItems(missing)}`;
  world.check("a summary covers all that it replaces", missing.length <= notes, detail);
  const misplaced = misplacedIn(text, replaced);
  world.check("a summary covers only what it replaces", !misplaced, `the ${entry.type} has ${misplaced}`);
  if (entry.type === "compaction")
    world.check(
      "a cut never parts a call from its result",
      entry.retainedTail[0]?.role !== "toolResult",
      entry.id,
    );
  if (replaced[0]?.entry.type === "compaction") world.count("omissions", "a summary of a summary");

  // Only a compaction that a caller or the provider has asked for may retain nothing.
  const runId = witness.placedBy.get(entry.id) ?? "";
  const isDue =
    witness.origins.has(runId) && !witness.requestsOf(runId).some(({ reply }) => isRefusal(reply?.failure));
  if (!isDue || entry.type !== "compaction") return;
  const newest = replaced.slice(replaced.findLastIndex(({ message }) => message?.role !== "toolResult"));
  const lost = missingFrom(tail, newest.filter(hasMessage));
  world.check("the newest message is kept as it is", lost.length === 0, () => describeItems(lost));
}

/** What a navigation's summary is to cover: the branch that it leaves, back to the common ancestor. */
function leftBehind(run: Run, entry: Extract<NewEntry, { type: "branch_summary" }>) {
  const kept = new Set(ancestry(run, entry.parentId));
  return viewAt(run, entry.fromId).filter((item) => !kept.has(item.entry));
}

/** The text that a summary was made from, through all of its parts. An earlier summary stands for itself. */
function sourceOf(run: Run, summary: string, replaced: readonly Item[]): string {
  const sources = marksIn(summary).map((mark) => {
    const shown = run.witness.summaries.get(mark);
    if (!shown || replaced.some(({ marks }) => marks.includes(mark))) return mark;
    return sourceOf(run, shown.notes, replaced) + shown.record;
  });
  return sources.join("");
}

/** A lane's history only grows, unless a navigation or a run that names an entry moves it. */
export function checkTips(run: Run, changes: readonly Change[]) {
  const { world, promises, disk } = run;
  const mayMove = ({ name, before, after }: Change) => {
    if (name === "result") return after?.operation === "navigation" && after.kind === "completed";
    if (name !== "op.meta" || before || after?.kind !== "run") return false;
    const prompt = disk.records.messages.get(after.promptEntryIds?.[0] ?? "");
    return !prompt || promises.follows.has(tokenOf(messageText(prompt)));
  };
  for (const { name, key, before, after } of changes) {
    if (name !== "lane" || !before?.tipId || !after || before.tipId === after.tipId) continue;
    const grows = isBelow(run, after.tipId, before.tipId);
    world.check("a history only grows", grows || changes.some(mayMove), key);
  }
}

function isBelow(run: Run, id: string | null, ancestorId: string) {
  for (const { parentId } of ancestry(run, id)) if (parentId === ancestorId) return true;
  return false;
}
