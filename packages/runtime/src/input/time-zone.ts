// A wall time is what a zone's clocks show, written as the instant at which UTC's show the same.

const DAY_MS = 86_400_000;

/** A format takes far longer to make than to use. A name is known in any case, so there are a few hundred keys at most. */
const formats = new Map<string, Intl.DateTimeFormat>();

/** Converts between instants and a zone's wall times. */
export class TimeZone {
  readonly #format: Intl.DateTimeFormat;

  /** @throws RangeError if the name is not known. */
  constructor(name: string) {
    const key = name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
    this.#format =
      formats.get(key) ?? new Intl.DateTimeFormat("en", { timeZone: name, timeZoneName: "longOffset" });
    formats.set(key, this.#format);
  }

  wallTime(instant: number): number {
    return instant + this.#offset(instant);
  }

  /** The first instant at which the clocks show a wall time, or jump over it. */
  firstReaches(wall: number): number {
    let early = wall - this.#offset(wall + DAY_MS);
    let late = wall - this.#offset(wall - DAY_MS);
    const showing = [early, late].filter((instant) => this.wallTime(instant) === wall);
    if (showing.length > 0) return Math.min(...showing);
    while (late - early > 1) {
      const middle = Math.floor((early + late) / 2);
      if (this.wallTime(middle) < wall) early = middle;
      else late = middle;
    }
    return late;
  }

  #offset(instant: number): number {
    const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d+):(\d+)/.exec(this.#format.format(instant)) ?? [];
    return (sign === "-" ? -1 : 1) * (Number(hours) * 60 + Number(minutes)) * 60_000;
  }
}
