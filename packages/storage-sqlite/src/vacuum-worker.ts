// The thread in which a store is rebuilt, so that the event loop goes on meanwhile.
import { workerData } from "node:worker_threads";
import Database from "better-sqlite3";

const database = new Database(workerData, { fileMustExist: true, timeout: 60_000 });
try {
  database.exec("PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON; VACUUM");
} catch (error) {
  // The driver's errors lose their message on the way to another thread.
  throw error instanceof Database.SqliteError ? new Error(error.message) : error;
} finally {
  database.close();
}
