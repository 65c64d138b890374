import { CommitRefused, indexPlace, isIndexWrite, type Write } from "@keelson/session";
import { serverError } from "./errors.ts";
import { storedName } from "./names.ts";
import { REFUSED } from "./schema.ts";

/** A write, but for its JSON. One that a later write supersedes has no `kind`. */
interface Columns {
  kind?: Write["type"] | undefined;
  readonly [column: string]: unknown;
}

/** Writes on their way to `apply_batches`. Their JSON travels apart, as text that the server never parses. */
export class WriteBatch {
  readonly #columns: Columns[] = [];
  readonly #jsons: string[] = [];
  readonly #sessionId: string;
  readonly #entryIds = new Set<string | null>([null]);
  /** The writes that stand, for each value and each list. */
  readonly #standing = new Map<string, Columns[]>();
  characters = 0;

  constructor(sessionId: string) {
    this.#sessionId = sessionId;
  }

  get size(): number {
    return this.#jsons.length;
  }

  /** Each write has a line of `jsons`, since JSON needs no line breaks. */
  get values(): { readonly writes: readonly object[]; readonly jsons: string } {
    return { writes: this.#columns, jsons: this.#jsons.join("\n") };
  }

  add(write: Write, seq: number): void {
    const json = jsonOf(write);
    if (write.type === "usage") this.#columns.push({ kind: "usage", seq, id: storedName(write.row.id) });
    else if (write.type === "entry") this.#addEntry(write.entry, seq);
    else this.#addAddressed(write, seq);
    this.#jsons.push(json);
    this.characters += json.length;
  }

  #addEntry(entry: Extract<Write, { type: "entry" }>["entry"], seq: number): void {
    this.#columns.push({
      kind: "entry",
      seq,
      id: storedName(entry.id),
      parent_id: entry.parentId && storedName(entry.parentId),
      seeks_parent: !this.#entryIds.has(entry.parentId),
      type: entry.type,
      custom_type: entry.type === "custom" ? storedName(entry.customType) : undefined,
    });
    this.#entryIds.add(entry.id);
  }

  #addAddressed(write: Extract<Write, { namespace: string }>, seq: number): void {
    const kind = write.type;
    const [namespace, key] = [storedName(write.namespace), storedName(write.key)];
    const unchanged = namespace === write.namespace && key === write.key;
    const address = unchanged ? undefined : JSON.stringify([write.namespace, write.key]);
    const place = isIndexWrite(write) ? indexPlace(write.key, this.#sessionId) : undefined;
    const columns = { kind, seq, namespace, key, address, place };
    this.#columns.push(columns);

    const name = `${kind === "set" || kind === "delete"}\0${namespace}\0${key}`;
    const earlier = this.#standing.get(name) ?? [];
    if (kind !== "append") for (const superseded of earlier.splice(0)) superseded.kind = undefined;
    earlier.push(columns);
    this.#standing.set(name, earlier);
  }
}

/** The arguments of `apply_batches`, for batches by the number of their session. */
export function batchArrays(batches: Iterable<readonly [number | undefined, WriteBatch]>): unknown[] {
  const all = Array.from(batches, ([target, { values }]) => ({ target, ...values }));
  return [
    all.map(({ target }) => target),
    all.map(({ writes }) => JSON.stringify(writes)),
    all.map(({ jsons }) => jsons),
  ];
}

/** Rethrows, as `CommitRefused` if the server rolled the writes back for breaking a rule. */
export function explainRefusal(error: unknown): never {
  const refusal = serverError(error);
  if (refusal?.code !== REFUSED) throw error;
  throw new CommitRefused(
    `Nothing was written, because ${refusal.message}. Use new ids and existing parents.`,
  );
}

function jsonOf(write: Write): string {
  // An entry or a row that was read from a session still has the `seq` that it had there.
  if (write.type === "entry") return JSON.stringify({ ...write.entry, seq: undefined });
  if (write.type === "usage") return JSON.stringify({ ...write.row, seq: undefined });
  return JSON.stringify("value" in write ? write.value : null);
}
