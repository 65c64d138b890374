const ZERO = 0x30;

/** Reads fixed text and counts straight from bytes. An open reads every line, and making strings was a tenth of it. */
export class Scanner {
  readonly #bytes: Buffer;
  #at = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  /** Steps over `text`, if that ASCII comes next. */
  skip(text: string): boolean {
    for (let index = 0; index < text.length; index++) {
      if (this.#bytes[this.#at + index] !== text.charCodeAt(index)) return false;
    }
    this.#at += text.length;
    return true;
  }

  /** The count after `label`, if that comes next. */
  count(label: string): number | undefined {
    if (!this.skip(label)) return undefined;
    let count: number | undefined;
    for (let digit = this.#digit(); digit >= 0 && digit <= 9; digit = this.#digit()) {
      count = (count ?? 0) * 10 + digit;
      this.#at++;
    }
    // A label without its count stays unread, so that what is expected after it fails too.
    if (count === undefined) this.#at -= label.length;
    return count;
  }

  #digit(): number {
    return (this.#bytes[this.#at] ?? 0) - ZERO;
  }
}
