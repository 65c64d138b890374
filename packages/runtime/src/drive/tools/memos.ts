import { addresses } from "@keelson/core/internal";
import { type Context, checkName, InvalidInput, type JsonValue, jsonSize, write } from "@keelson/session";
import type { Transaction } from "../../commit/committer.ts";
import type { Shared } from "../../commit/live-lane.ts";

const MAX_HELD_BYTES = 1024 * 1024;

/** The names of the memos that hold waits start with this. */
export const WAIT_MEMO = "keelson.wait/";

export function checkMemoName(name: string, what: string): string {
  if (!checkName(name, what).startsWith(WAIT_MEMO)) return name;
  throw new InvalidInput(`${what} starts with ${WAIT_MEMO}, which is kept for waits. Choose another.`);
}

/** The memos of one call. Memory has all their names, and their values up to a size. The others are read when asked for. */
export class Memos {
  /** Every memo that is stored or on its way there. */
  readonly names = new Set<string>();
  readonly #seqs = new Map<string, number>();
  readonly #shared: Shared;
  readonly #invocationId: string;
  readonly #held = new Map<string, { readonly value: JsonValue | undefined; readonly bytes: number }>();
  #heldBytes = 0;

  constructor(shared: Shared, invocationId: string) {
    this.#shared = shared;
    this.#invocationId = invocationId;
  }

  /** What earlier runs of a call stored. */
  static async read(shared: Shared, invocationId: string, context: Context): Promise<Memos> {
    const memos = new Memos(shared, invocationId);
    const prefix = addresses.memo(invocationId);
    for await (const { key, value, seq } of shared.session.walkValues(prefix, context))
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

  delete(tx: Transaction, name: string): void {
    tx.write(write.delete(addresses.memo(this.#invocationId, name)));
    tx.onCommit(() => this.names.delete(name));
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

  /** A copy, which the tool may change. One that is held comes without a promise, as a replay asks for thousands. */
  get(name: string, context: Context): JsonValue | undefined | Promise<JsonValue | undefined> {
    if (!this.names.has(name)) return undefined;
    const held = this.#held.get(name);
    if (held) return copy(held);
    return this.#shared.session
      .getValue(addresses.memo(this.#invocationId, name), context)
      .then(copy, (error: unknown) => {
        // The tool may catch it, and take its step for failed.
        this.#shared.faultIfFailedRead(error, context);
        throw error;
      });
  }
}

function copy(memo: { readonly value?: JsonValue | undefined } | undefined): JsonValue | undefined {
  return typeof memo?.value === "object" ? JSON.parse(JSON.stringify(memo.value)) : memo?.value;
}
