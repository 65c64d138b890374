import { addresses } from "@keelson/core/internal";
import { type Context, type JsonValue, jsonSize, type SessionReader } from "@keelson/session";

const MAX_HELD_BYTES = 1024 * 1024;

/** The memos of one call. Memory has all their names, and their values up to a size. The others are read when asked for. */
export class Memos {
  /** Every memo that is stored or on its way there. */
  readonly names = new Set<string>();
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
    for await (const { key, value } of session.walkValues(prefix, context))
      memos.noteStored(key.slice(prefix.key.length), value.value);
    return memos;
  }

  noteStored(name: string, value: JsonValue | undefined): void {
    this.names.add(name);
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
