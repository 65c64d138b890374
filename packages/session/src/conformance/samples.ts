import { compareKeys, list, value } from "../addresses.ts";
import type { EntryBody, EntryType, NewEntry } from "../entries.ts";
import type { Repo } from "../repo.ts";
import { PENDING_NAMESPACE } from "../reserved.ts";
import { completeUsage, type NewUsageRow } from "../usage.ts";
import { type SessionRecord, type Write, write } from "../writes.ts";

const TIMESTAMP = 1_800_000_000_000;

/** A value for tests that need only one. */
export const COLOUR = value<unknown>("app", "colour");

/** A list for tests that need only one. It shares its name with the value, and must not mix with it. */
export const LOG = list<unknown>("app", "colour");

/** An address that makes its session pending. */
export const pendingWork = (key = "main") => value<unknown>(PENDING_NAMESPACE, key);

/** An entry of any type. `text` is its content, and the custom type of a custom one. */
export function entry(id: string, parentId: string | null, type: EntryType = "message", text = id): NewEntry {
  const message = { role: "user", content: text, timestamp: TIMESTAMP } as const;
  const bodies: Record<EntryType, EntryBody> = {
    message: { type: "message", message },
    compaction: { type: "compaction", summary: text, retainedTail: [message], tokensBefore: 1234 },
    branch_summary: { type: "branch_summary", summary: text, fromId: parentId },
    custom: { type: "custom", customType: text, data: { text } },
  };
  return { id, parentId, timestamp: TIMESTAMP, ...bodies[type] };
}

/** The write of `entry(...)`. */
export function addEntry(...parts: Parameters<typeof entry>): Write {
  return write.entry(entry(...parts));
}

/** A usage row. */
export function usage(id: string): NewUsageRow {
  const spent = completeUsage({ input: 10, output: 3, cost: { input: 0.1, output: 0.2 } });
  return { id, timestamp: TIMESTAMP, lane: id, runId: id, source: "assistant", usage: spent };
}

/** One write of each kind that adds something. */
export function oneOfEach(id: string, parentId: string | null = null): Write[] {
  return [addEntry(id, parentId), write.usage(usage(id)), write.set(COLOUR, id), write.append(LOG, id)];
}

/** The ids of entries, usage rows or sessions. */
export function ids(found: readonly { readonly id: string }[]): string[] {
  return found.map(({ id }) => id);
}

/** The numbers from 0 up to `count`, which is left out. */
export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

/** All that a walk gives. */
export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found: T[] = [];
  for await (const item of items) found.push(item);
  return found;
}

/** A session's export, sorted by `seq`, since backends may interleave the kinds as they like. */
export async function exported(repo: Repo, id: string): Promise<SessionRecord[]> {
  return (await all(repo.export(id))).sort((a, b) => a.seq - b.seq);
}

/** Names that a file system, a query language, a collation or a text encoding would confuse or alter. */
export const AWKWARD_NAMES: readonly string[] = [
  ...[
    "a",
    "A",
    "a ",
    " a",
    "ab",
    "a.",
    "aB",
    "B",
    "1",
    "01",
    "1.0",
    "10",
    "null",
    "__proto__",
    "constructor",
  ],
  ...["%", "a%", "_", "a_", "*", "?", "[a]", "\\", "a\\", "%41", "\\u0000", "'", '"', "'; --", "$1", "{a,b}"],
  ...[".", "..", "../x", "a/b", "a\\b", "/", "CON", "a:b", "-a", "~", "a.jsonl"],
  ...[
    "\0",
    "a\0",
    "a\0b",
    "a\0c",
    "\x01",
    "\x010000",
    "\n",
    "a\r\n",
    "\t",
    "\x7f",
    "a\u2028b\0c\r",
    "\ufeffa",
  ],
  ...["\u00e9", "e\u0301", "\u00df", "\u0130", "\ud7ff", "\ud7ffd800", "\ue000", "\ufffd", "\uffff"],
  ...["\ud800", "\ud83d", "\ud83dx", "\ude00", "\ude00\ud83d", "\u{1f600}", "\u{1f600}a", "\u{10ffff}"],
  ...["\u{10ffff}a", `${noise(10_000)}a`, `${noise(10_000)}b`],
].sort(compareKeys);

/** Text that does not compress, since some databases limit an index row by its compressed size. */
function noise(length: number): string {
  const random = seededRandom(length);
  return range(length)
    .map(() => random(36).toString(36))
    .join("");
}

/** A repeatable source of whole numbers from 0 up to a bound, which is left out. */
export function seededRandom(seed: number): (bound: number) => number {
  let state = seed;
  return (bound) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
}
