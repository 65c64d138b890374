import { addresses, type KeptSignal, type KeptSignals } from "@keelson/core/internal";
import type { Context, SessionReader } from "@keelson/session";

/**
 * The session's kept signals, without their values. A name's are read at its first wait, so that a loop which takes
 * them one by one does not read them all each time. Use it on the line only, and tell it of each commit that changes them.
 */
export class KeptSignalCache {
  readonly #session: SessionReader;
  /** By name, and then by `seq`, oldest first. A name that has none is not held. */
  readonly #held = new Map<string, Map<number, KeptSignal>>();

  constructor(session: SessionReader) {
    this.#session = session;
  }

  /** Those of these names. */
  async read(names: Iterable<string>, context: Context): Promise<KeptSignals> {
    for (const name of new Set(names)) {
      if (this.#held.has(name)) continue;
      const found = await this.#session.scanValues(addresses.keptSignal(name), context);
      const signals = found.map(({ value }) => value).sort((a, b) => a.seq - b.seq);
      if (signals.length > 0) this.#held.set(name, new Map(signals.map((signal) => [signal.seq, signal])));
    }
    return (name) => this.#held.get(name)?.values() ?? [];
  }

  added(signal: KeptSignal): void {
    this.#held.get(signal.name)?.set(signal.seq, signal);
  }

  taken({ name, seq }: KeptSignal): void {
    const signals = this.#held.get(name);
    if (signals?.delete(seq) && signals.size === 0) this.#held.delete(name);
  }

  forget(): void {
    this.#held.clear();
  }
}
