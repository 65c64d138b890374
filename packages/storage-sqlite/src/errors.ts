/** Something else holds a lock on the whole store, and did not let go in time. */
export class StoreBusy extends Error {
  override readonly name = "StoreBusy";
  constructor(path: string, options?: ErrorOptions) {
    super(`${path} is locked by another program. End its transaction, then try again.`, options);
  }
}

/** The store is being rebuilt after a delete. That takes as long as its size needs, so the wait has no limit. */
export class Rebuilding extends Error {}
