import { addresses } from "@keelson/core/internal";
import { type Context, type JsonValue, jsonSize, type SessionReader, write } from "@keelson/session";
import type { Transaction } from "../../commit/committer.ts";

const MAX_HELD_BYTES = 1024 * 1024;

/** The names of the memos that hold waits start with this. */
export const WAIT_MEMO = "keelson.wait/";

/** The memos of one call. Memory has all their names, and their values up to a size. The others are read when asked for. */
export class Memos {
  /** Every memo that is stored or on its way there. */
  readonly names = new Set<string>();
  readonly #seqs = new Map<string, number>();
  readonly #session: SessionReader;
  readonly #invocationId: string;
  readonly #held = new Map<string, { readonly value: JsonValue | undefined; readonly bytes: number }>();
  #heldBytes = 0;

  constructor(session: SessionReader, invocationId: string) {
    this.#session = session;
    this.#invocationId = invocationId;
  }

  /** What earlier runs of a call stored. */
  static async read(session: SessionReader, invocationId: string, context: Context): Promise<Memos> {
    const memos = new Memos(session, invocationId);
    const prefix = addresses.memo(invocationId);
    for await (const { key, value, seq } of session.walkValues(prefix, context))
      memos.#noteStored(key.slice(prefix.key.length), value.value, seq);
    return memos;
  }

  get hasWaits(): boolean {
    return [...this.names].some((name) => name.startsWith(WAIT_MEMO));
  }

  /** Where a stored memo comes among the others. */
  seqOf(name: string): number {
    return this.#seqs.get(name) ?? 0;
  }

  write(tx: Transaction, name: string, value: JsonValue | undefined): void {
    this.names.add(name);
    const seq = tx.write(write.set(addresses.memo(this.#invocationId, name), { value }));
    tx.onCommit(() => this.#noteStored(name, value, seq));
  }

  #noteStored(name: string, value: JsonValue | undefined, seq: number): void {
    this.names.add(name);
    this.#seqs.set(name, seq);
    this.#heldBytes -= this.#held.get(name)?.bytes ?? 0;
    this.#held.delete(name);
    const bytes = jsonSize(value);
    if (this.#heldBytes + bytes > MAX_HELD_BYTES) return;
    this.#held.set(name, { value, bytes });
    this.#heldBytes += bytes;
  }

  async get(name: string, context: Context): Promise<JsonValue | undefined> {
    if (!this.names.has(name)) return undefined;
    const address = addresses.memo(this.#invocationId, name);
    return (this.#held.get(name) ?? (await this.#session.getValue(address, context)))?.value;
  }
}
