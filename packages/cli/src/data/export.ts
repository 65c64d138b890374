import { open, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { BACKGROUND_CONTEXT, errorMessage, type Repo, withAbortSignal } from "keelson";
import { CommandError } from "../errors.ts";
import { atPaceOfOutput, note, outrunStalledReader, write } from "../output.ts";
import { stopRequested } from "../signals.ts";
import { exportLines } from "./export-format.ts";
import { formatOf } from "./migrate.ts";
import { type Report, withProgress } from "./progress.ts";

const CHUNK_CHARACTERS = 256 * 1024;

/** Writes a session to a new, private file, or to standard output. */
export async function exportSession(repo: Repo, id: string, file: string | undefined): Promise<void> {
  const stop = new AbortController();
  const context = withAbortSignal(stop.signal, BACKGROUND_CONTEXT);
  // A backup that is made before the migration stays readable by the release that wrote the store.
  const format = await formatOf(repo);
  await withProgress("Exporting", async (report) => {
    const chunks = inChunks(exportLines(id, format, repo.export(id, context)), report);
    if (file === undefined) return toOutput(chunks);
    // Dying at once would leave half a file that looks like a backup.
    void stopRequested().then(() =>
      stop.abort(new CommandError("The export was stopped. No file was kept.")),
    );
    await toNewFile(file, chunks);
  });
  if (file !== undefined) note(`Exported session ${JSON.stringify(id)} to ${file}.`);
}

async function* inChunks(lines: AsyncIterable<string>, report: Report): AsyncIterable<string> {
  let chunk = "";
  let bytes = 0;
  for await (const line of lines) {
    chunk += line;
    if (chunk.length < CHUNK_CHARACTERS) continue;
    yield chunk;
    bytes += Buffer.byteLength(chunk);
    report(`${Math.round(bytes / 1e6)} MB`);
    chunk = "";
  }
  yield chunk;
}

async function toOutput(chunks: AsyncIterable<string>): Promise<void> {
  outrunStalledReader();
  for await (const chunk of atPaceOfOutput(chunks)) write(chunk);
}

async function toNewFile(file: string, chunks: AsyncIterable<string>): Promise<void> {
  const handle = await open(file, "wx", 0o600).catch((error: NodeJS.ErrnoException) => {
    if (error.code === "EEXIST")
      throw new CommandError(`${file} exists. Give another name, or delete it first.`);
    throw new CommandError(`Cannot write ${file} (${errorMessage(error)}). Check the path.`);
  });
  try {
    await writeFile(handle, chunks);
    // The next command may well delete the session, so the copy and its name must be on the disk.
    await handle.sync();
  } catch (error) {
    await rm(file, { force: true });
    const { syscall, message } = error as NodeJS.ErrnoException;
    if (syscall !== "write" && syscall !== "fsync") throw error;
    throw new CommandError(
      `Cannot write ${file} (${message}). No file was kept. Make room, or give another path.`,
    );
  } finally {
    await handle.close();
  }
  if (process.platform === "win32") return;
  const directory = await open(dirname(file), "r");
  await directory.sync().finally(() => directory.close());
}
