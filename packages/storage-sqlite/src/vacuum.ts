import { once } from "node:events";
import { createRequire } from "node:module";
import { Worker } from "node:worker_threads";
import { StoreFailed } from "@keelson/session";

// It is text because a bundler would leave a file of its own behind. The driver's errors lose their message on the
// way to another thread, so each is thrown anew.
const THREAD = `
  const { driver, path } = require("node:worker_threads").workerData;
  const database = new (require(driver))(path, { fileMustExist: true, timeout: 60000 });
  try {
    database.exec("PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON; VACUUM");
  } catch (error) {
    throw new Error(error.message);
  } finally {
    database.close();
  }`;

/** Rebuilds a store in a thread of its own, so that the event loop goes on meanwhile. */
export async function vacuum(path: string): Promise<void> {
  try {
    const driver = createRequire(import.meta.url).resolve("better-sqlite3");
    // The flags of the main thread, such as --input-type, may not suit a worker.
    await once(new Worker(THREAD, { eval: true, workerData: { driver, path }, execArgv: [] }), "exit");
  } catch (cause) {
    const advice =
      "The session is deleted or redacted, but its text is not erased yet. Check the disk, then open it again.";
    throw new StoreFailed(path, cause, advice);
  }
}
