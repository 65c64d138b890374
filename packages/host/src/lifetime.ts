/** The time for which a session id stands for one session. What was begun within it cannot outlast it. */
export class Lifetime {
  readonly #rejections = new Set<(reason: Error) => void>();
  #endedBy: Error | undefined;

  /** Throws once it has ended. */
  check(): void {
    if (this.#endedBy) throw this.#endedBy;
  }

  /** Settles as `work` does, unless the lifetime ends first. Work that never settles then holds nobody up. */
  async during<T>(work: () => Promise<T>): Promise<T> {
    this.check();
    let reject = (_reason: Error) => {};
    try {
      return await new Promise<T>((resolve, rejectWith) => {
        reject = rejectWith;
        this.#rejections.add(reject);
        work().then(resolve, reject);
      });
    } finally {
      this.#rejections.delete(reject);
    }
  }

  end(reason: Error): void {
    this.#endedBy = reason;
    for (const reject of this.#rejections) reject(reason);
  }
}
