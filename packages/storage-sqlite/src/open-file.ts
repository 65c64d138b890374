import * as fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { checkName, FormatTooNew, InvalidInput, StoreNotFound } from "@keelson/session";
import { Connection, damaged, hasCode, whenFree } from "./connection.ts";
import { StoreBusy } from "./errors.ts";
import { CREATION_LOCK, takeLock } from "./lock.ts";
import { formatOf } from "./migrate.ts";
import { APPLICATION_ID, FORMAT_VERSION, SCHEMA } from "./schema.ts";
import { StoreFiles } from "./store-files.ts";

// With NORMAL a commit does not sync, which is left to `Syncer`, but a checkpoint does. That holds under either
// durability: an unsynced checkpoint could damage the file, and with it what other processes had synced.
// `Connection` decides when to checkpoint.
const SETTINGS = `
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  PRAGMA checkpoint_fullfsync = ON;
  PRAGMA wal_autocheckpoint = 0;
  PRAGMA journal_size_limit = ${16 * 1024 * 1024};
`;

/** Connects to the store at `path`, having made it if need be. A file that is refused is left as it was. */
export async function openFile(path: string, create: boolean): Promise<Connection> {
  if (checkName(path, "A SQLite store's path") === ":memory:" || path.includes("\0")) {
    throw new InvalidInput("A SQLite store is a file. Pass its path, or use memoryRepo().");
  }
  return whenFree(path, () => {
    const file = realPath(resolve(path));
    const stats = fs.statSync(file, { throwIfNoEntry: false });
    // The driver trims the name, and would open another file.
    if ((stats && !stats.isFile()) || file !== file.trim()) {
      throw new InvalidInput(
        `${JSON.stringify(path)} cannot be a SQLite store. Name a file, such as agent.db.`,
      );
    }
    if (!stats?.size && !create) throw new StoreNotFound(file);
    if (!stats) makeEmptyFile(file);
    const files = new StoreFiles(file);
    try {
      return files.pass("exclusive", () => enter(files, create));
    } catch (error) {
      files.close();
      throw error;
    }
  });
}

function enter(files: StoreFiles, create: boolean): Connection {
  files.refuseMismatch();
  if (create && fs.statSync(files.path).size === 0) initialize(files);
  // A connection that may write folds a leftover log into the file as it closes, whoever's file it is.
  if (fs.existsSync(`${files.path}-wal`)) connect(files, "read").close();
  return connect(files, "write");
}

/** Follows links, even to what does not exist yet, so that every name of a store leads to the same locks. */
function realPath(path: string): string {
  if (fs.statSync(path, { throwIfNoEntry: false })) return fs.realpathSync.native(path);
  const directory = realPath(dirname(path));
  const isLink = fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  return isLink ? realPath(resolve(directory, fs.readlinkSync(path))) : join(directory, basename(path));
}

function makeEmptyFile(file: string): void {
  fs.mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  try {
    // SQLite would make the file readable by all. It gives its other files the mode of this one.
    fs.writeFileSync(file, "", { flag: "wx", mode: 0o600 });
  } catch (error) {
    // Another process may have been first.
    if (!fs.existsSync(file)) throw error;
  }
}

function initialize(files: StoreFiles): void {
  const file = files.path;
  const release = takeLock(file, CREATION_LOCK);
  if (!release) throw new StoreBusy(file);
  let connection: Connection | undefined;
  try {
    const stats = fs.statSync(file);
    if (stats.size > 0) return;
    if (stats.uid === process.getuid?.()) fs.chmodSync(file, 0o600);
    connection = new Connection(files, "write");
    // A commit rewrites a dozen pages for a few small rows, so smaller pages halve what a turn writes.
    connection.exec(`PRAGMA page_size = 2048; BEGIN EXCLUSIVE; ${SCHEMA} COMMIT; ${SETTINGS}`);
  } finally {
    connection?.close();
    release();
  }
}

function connect(files: StoreFiles, mode: "read" | "write"): Connection {
  const connection = new Connection(files, mode);
  try {
    connection.transact("BEGIN", () => checkFormat(connection));
    if (mode === "write") {
      // A store that was not in WAL mode, as a backup may be, gets its log with the next read.
      connection.exec(`${SETTINGS} PRAGMA schema_version`);
      files.join();
    }
    return connection;
  } catch (error) {
    connection.close();
    throw hasCode(error, "SQLITE_NOTADB") ? notAStore(files.path, "is not a SQLite database") : error;
  }
}

function checkFormat(connection: Connection): void {
  const { path } = connection;
  if (connection.sql("PRAGMA application_id").pluck().get() !== APPLICATION_ID) {
    const { size } = fs.statSync(path);
    // Its maker died, and SQLite has just rolled the half-made store back. The next attempt starts afresh.
    if (size === 0) throw new StoreBusy(path);
    throw notAStore(path, "is not a Keelson store");
  }
  const version = formatOf(connection);
  if (version > FORMAT_VERSION) throw new FormatTooNew(path, version, FORMAT_VERSION);
  if (version < 1) throw damaged(path, `its format version is ${version}`);
}

function notAStore(file: string, reason: string): InvalidInput {
  return new InvalidInput(`${file} ${reason}, and was left as it is. Choose another path for the store.`);
}
