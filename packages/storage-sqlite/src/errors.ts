/** Something else holds a lock on the whole store, and did not let go in time. */
export class StoreBusy extends Error {
  override readonly name = "StoreBusy";
  constructor(path: string, options?: ErrorOptions) {
    super(`${path} is locked by another program. End its transaction, then try again.`, options);
  }
}

/** The disk or the operating system refused a read, a write or a sync. */
export class StoreFailed extends Error {
  override readonly name = "StoreFailed";
  constructor(path: string, cause: Error) {
    super(`Cannot use ${path} (${cause.message}). Check its disk and permissions, then open it again.`, {
      cause,
    });
  }
}
