// What a model is owed of a branch, by the table in docs/compaction.md, and how to hold a text to that.
import type { Message, NewEntry } from "@keelson/session";
import { marksIn, wordsOf } from "../application/marks.ts";
import type { Run } from "../session/run.ts";
import { hasCompleted } from "./witness.ts";

/** A message or a summary that a model is to be shown. */
export interface Item {
  readonly entry: NewEntry;
  /** Unset for a summary or a custom entry. */
  readonly message?: Message;
  readonly marks: readonly string[];
}

const REFUSED = /(message|result|text|which) w(as|ere) left out here, because the provider refused/g;

const known = new WeakMap<NewEntry, Item[]>();

/** The entries from this one back to the root. */
export function* ancestry({ disk }: Run, id: string | null) {
  const { entries } = disk.records;
  for (let entry = entries.get(id ?? ""); entry; entry = entries.get(entry.parentId ?? "")) yield entry;
}

/** The newest compaction's summary, the messages that it retained, and every later entry. */
export function viewAt(run: Run, tipId: string | null): Item[] {
  const parts: Item[][] = [];
  for (const entry of ancestry(run, tipId)) {
    if (!known.has(entry)) known.set(entry, itemsOf(run, entry));
    parts.push(known.get(entry) ?? []);
    if (entry.type === "compaction") break;
  }
  return parts.reverse().flat();
}

function itemsOf({ settings }: Run, entry: NewEntry): Item[] {
  const said = (message: Message) =>
    message.role === "assistant" && !hasCompleted(message)
      ? []
      : [{ entry, message, marks: marksIn(wordsOf(message)) }];
  if (entry.type === "message") return said(entry.message);
  if (entry.type === "custom") {
    const marks = entry.customType === "shown" ? marksIn(String(entry.data)) : [];
    return settings.entryProjectors?.[entry.customType] ? [{ entry, marks }] : [];
  }
  const summary = { entry, marks: marksIn(entry.summary).filter((mark) => mark.startsWith("sum")) };
  return entry.type === "compaction" ? [summary, ...entry.retainedTail.flatMap(said)] : [summary];
}

/** A mark of this text that is none of the view's. A task is also named by its subagent's reports, on any branch. */
export function foreignIn(text: string, view: readonly Item[], isAllowed = (_mark: string) => false) {
  const own = new Set(view.flatMap(({ marks }) => marks));
  return marksIn(text).find((mark) => !own.has(mark) && !mark.startsWith("task") && !isAllowed(mark));
}

/** The items that a text lacks. */
export function missingFrom(text: string, items: readonly Item[]) {
  const shown = new Set(marksIn(text));
  return items.filter(({ message, marks }) => {
    const isResult = message?.role === "toolResult";
    const owed = marks.filter((mark) => !mark.startsWith("secret") && !(isResult && mark.startsWith("task")));
    const lacking = owed.filter((mark) => !shown.has(mark)).length;
    // A long result is shown as its head and its tail.
    return lacking > 0 && (!isResult || lacking === owed.length);
  });
}

/** How many things a text says were left out because the provider refused them. */
export const refusalNotesIn = (text: string) => text.match(REFUSED)?.length ?? 0;

/** The first mark of a text that is out of the view's order, or is there once too often. */
export function misplacedIn(text: string, view: readonly Item[]) {
  const own = view.flatMap(({ marks }) => marks);
  // A branch can begin with the result of an edited call, whose note is then all that shows the call.
  const noted = ({ message }: Item) =>
    message?.role === "toolResult" && message.editedArgs
      ? marksIn(JSON.stringify(message.editedArgs)).filter((mark) => !own.includes(mark))
      : [];
  const [shown, owed] = [marksIn(text), view.flatMap((item) => [...noted(item), ...item.marks])];
  // Calls have an order of their own, since a plain form puts results between them, and a note repeats an edited one.
  const calls = [...new Set(shown.filter((mark) => mark.startsWith("call")))];
  const others = shown.filter((mark) => !/^(call|task)/.test(mark));
  for (const marks of [calls, others]) {
    let from = 0;
    for (const mark of marks) {
      from = owed.indexOf(mark, from) + 1;
      if (from === 0) return mark;
    }
  }
  return undefined;
}

export const describeItems = (items: readonly Item[]) => items.map(({ marks }) => marks.join("")).join(" ");
