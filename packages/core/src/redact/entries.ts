// The entries of a session as a redaction leaves them.
import type { Context, Entry, Message, MessageBody, NewEntry, Session } from "@keelson/session";
import { type EntryProjectors, entryMessages } from "../context/entry-messages.ts";
import { BACKGROUND_TOOLS, remindOf, replaceTasks } from "../context/reports.ts";
import { attachmentsOf, isForm, textsOf } from "../refusals/changes.ts";
import { blankCalls, blankEntry, blankMessage, REDACTED } from "./blank.ts";
import { laneNamedBy, type Node } from "./outline.ts";
import type { Scope } from "./scope.ts";
import { projectionsOf, RetainedCopies } from "./tails.ts";

/** Rewrites entries. It must be given them oldest first, since a copy always comes after its original. */
export class EntryRedactor {
  readonly #session: Session;
  readonly #scope: Scope;
  readonly #projectors: EntryProjectors;
  readonly #now: number;
  readonly #subagentLanes: ReadonlySet<string>;
  readonly #copies = new RetainedCopies();
  /** The hashes by which a refusal's record knows what has now gone. */
  readonly #hashes = new Set<number>();
  /** A compaction with nothing new to cover stores the summary before it again. */
  #erasedSummary: string | undefined;
  #erasedCustomId: string | undefined;

  constructor(session: Session, scope: Scope, projectors: EntryProjectors, now: number) {
    this.#session = session;
    this.#scope = scope;
    this.#projectors = projectors;
    this.#now = now;
    this.#subagentLanes = new Set(scope.outline.subagents.map(({ lane }) => lane));
  }

  async redact(stored: Entry, context: Context): Promise<NewEntry> {
    const node = this.#scope.outline.nodes.get(stored.id) as Node;
    const { seq: _, ...whole } = stored;
    const isRepeated = stored.type === "compaction" && remindOf([], stored.summary) === this.#erasedSummary;
    const isErased = this.#scope.entries.has(node) || isRepeated;
    if (isErased && stored.redactedAt === undefined) this.#noteErased(stored);
    let entry: NewEntry = isErased ? blankEntry(whole, this.#now) : whole;

    if (entry.type === "message" && stored.type === "message") {
      entry = isErased ? this.#keepLane(entry, stored.message) : this.#trim(entry, node);
    } else if (entry.type === "compaction" && stored.type === "compaction") {
      const customId = this.#erasedCustomId;
      if (customId) {
        for (const message of await projectionsOf(this.#session, stored, customId, this.#projectors, context))
          this.#edit(message, blankMessage);
      }
      const retainedTail = entry.retainedTail.map((kept) => this.withoutTasks(this.#copies.follow(kept)));
      entry = { ...entry, retainedTail };
    }
    if ("summary" in entry) entry = { ...entry, summary: this.#hideTasks(entry.summary) };
    if (!("adapted" in entry && Array.isArray(entry.adapted))) return entry;
    return {
      ...entry,
      adapted: entry.adapted.filter((change) => isForm(change) || !this.#hashes.has(change.key)),
    };
  }

  /** Keelson quotes a background subagent's task in its report, and in the list of those at work. */
  withoutTasks(message: Message): Message {
    if (message.role === "assistant" || typeof message.content === "string") return message;
    if (message.role === "user" ? !message.subagent : message.toolName !== BACKGROUND_TOOLS.list)
      return message;
    const content = message.content.map((block) =>
      block.type === "text" ? { ...block, text: this.#hideTasks(block.text) } : block,
    );
    return { ...message, content };
  }

  #hideTasks(text: string): string {
    return replaceTasks(text, this.#scope.calls, REDACTED);
  }

  #noteErased(entry: Entry): void {
    if (entry.type === "custom") this.#erasedCustomId = entry.id;
    else if (entry.type === "compaction") this.#erasedSummary = remindOf([], entry.summary) || undefined;
    else for (const message of entryMessages(entry, {})) this.#edit(message, blankMessage);
  }

  /** The link from a call's result to its subagent's lane is no content, and a repeat needs it. */
  #keepLane(entry: NewEntry & MessageBody, original: Message): NewEntry {
    const lane = laneNamedBy(original);
    if (entry.message.role !== "toolResult" || !lane || !this.#subagentLanes.has(lane)) return entry;
    return { ...entry, message: { ...entry.message, details: { lane } } };
  }

  /** Takes out of an entry that stays the parts which are copies. */
  #trim(entry: NewEntry & MessageBody, node: Node): NewEntry {
    const { calls, attempts, ownsMetadata } = this.#scope;
    let { message, args, parsedHash, approval } = entry;
    if (message.role === "assistant") {
      const ids = new Set(node.results?.flatMap(({ id, call }) => (call && calls.has(id) ? call.id : [])));
      if (ids.size > 0)
        message = this.#edit(message, (each) => (each.role === "assistant" ? blankCalls(each, ids) : each));
      if (attempts.has(node) && message.role === "assistant" && message.errorMessage)
        message = { ...message, errorMessage: REDACTED };
    } else if (calls.has(node.id)) {
      message = this.#edit(message, (each) => ({ ...each, editedArgs: undefined }));
      args = parsedHash = undefined;
      approval &&= { ...approval, args: undefined };
    }
    const metadata = ownsMetadata && node.hasMetadata ? undefined : entry.metadata;
    return { ...entry, message: this.withoutTasks(message), args, parsedHash, approval, metadata };
  }

  #edit(message: Message, edit: (message: Message) => Message): Message {
    const edited = edit(message);
    this.#copies.add(message, edit);
    const left = new Set(hashesOf(edited));
    for (const hash of hashesOf(message)) if (!left.has(hash)) this.#hashes.add(hash);
    return edited;
  }
}

function hashesOf(message: Message): number[] {
  const texts = textsOf("", [message], []).flatMap(({ words, omission }) => (words ? omission : []));
  return [...texts, ...attachmentsOf("", [message], [])].map(({ key }) => key);
}
