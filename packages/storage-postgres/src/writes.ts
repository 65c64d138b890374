import { CommitRefused, indexPlace, isIndexWrite, type Write } from "@keelson/session";
import { serverError } from "./errors.ts";
import { storedName } from "./names.ts";
import { REFUSED } from "./schema.ts";

/** Writes on their way to `apply_writes`. Their JSON travels apart, as text that the server never parses. */
export class WriteBatch {
  readonly #columns: object[] = [];
  readonly #jsons: string[] = [];
  readonly #sessionId: string;
  characters = 0;

  constructor(sessionId: string) {
    this.#sessionId = sessionId;
  }

  get size(): number {
    return this.#jsons.length;
  }

  /** The arguments of `apply_writes` and `commit_writes`. Each write has a line of `jsons`, since JSON needs no line breaks. */
  get values(): { readonly writes: readonly object[]; readonly jsons: string } {
    return { writes: this.#columns, jsons: this.#jsons.join("\n") };
  }

  add(write: Write, seq: number): void {
    const json = jsonOf(write);
    const place = isIndexWrite(write) ? indexPlace(write.key, this.#sessionId) : undefined;
    this.#columns.push({ kind: write.type, seq, place, ...columnsOf(write) });
    this.#jsons.push(json);
    this.characters += json.length;
  }
}

/** Rethrows, as `CommitRefused` if the server rolled the writes back for breaking a rule. */
export function explainRefusal(error: unknown): never {
  const refusal = serverError(error);
  if (refusal?.code !== REFUSED) throw error;
  throw new CommitRefused(
    `Nothing was written, because ${refusal.message}. Use new ids and existing parents.`,
  );
}

function columnsOf(write: Write): object {
  if (write.type === "usage") return { id: storedName(write.row.id) };
  if (write.type === "entry") {
    const { entry } = write;
    return {
      id: storedName(entry.id),
      parent_id: entry.parentId === null ? null : storedName(entry.parentId),
      type: entry.type,
      custom_type: entry.type === "custom" ? storedName(entry.customType) : undefined,
    };
  }
  const [namespace, key] = [storedName(write.namespace), storedName(write.key)];
  const unchanged = namespace === write.namespace && key === write.key;
  return { namespace, key, address: unchanged ? undefined : JSON.stringify([write.namespace, write.key]) };
}

function jsonOf(write: Write): string {
  // An entry or a row that was read from a session still has the `seq` that it had there.
  if (write.type === "entry") return JSON.stringify({ ...write.entry, seq: undefined });
  if (write.type === "usage") return JSON.stringify({ ...write.row, seq: undefined });
  return JSON.stringify("value" in write ? write.value : null);
}
