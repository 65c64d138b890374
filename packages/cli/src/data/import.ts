import { type FileHandle, open } from "node:fs/promises";
import { CommitRefused, errorMessage, InvalidInput } from "keelson";
import { CommandError } from "../errors.ts";
import { withStore } from "../store.ts";
import { type Incoming, readExport } from "./export-format.ts";
import { badLine, type Line, readJsonLines } from "./json-lines.ts";
import { readPiSession } from "./pi/session.ts";
import { splitRecords } from "./pi/split-lines.ts";
import { type Report, withProgress } from "./progress.ts";

/** What an import made. */
export interface Imported {
  readonly id: string;
  readonly entries: number;
  readonly messages: number;
  readonly notes: readonly string[];
}

/** Makes a session from an export or a pi file, whole or not at all. The file `-` is standard input. */
export async function importSession(file: string, store: string, id: string | undefined): Promise<Imported> {
  const name = file === "-" ? "Standard input" : file;
  const handle = file === "-" ? undefined : await openToRead(file);
  try {
    return await withProgress("Importing", async (report) => {
      const incoming = await recognise(name, handle, report);
      return await save(name, incoming, store, id ?? incoming.id);
    });
  } finally {
    await handle?.close();
  }
}

async function openToRead(file: string): Promise<FileHandle> {
  const handle = await open(file, "r").catch((error: unknown) => {
    throw new CommandError(`Cannot read ${file} (${errorMessage(error)}). Check the path.`);
  });
  if (!(await handle.stat()).isDirectory()) return handle;
  await handle.close();
  throw new CommandError(`${file} is a directory. Give one session's file.`);
}

/** Tells the kind of file from its first line. */
async function recognise(name: string, handle: FileHandle | undefined, report: Report): Promise<Incoming> {
  const stats = await handle?.stat();
  const size = stats?.isFile() ? stats.size : undefined;
  // Each pass stops at the same byte, even if the file's writer is still at work.
  const range = size ? { start: 0, end: size - 1 } : {};
  async function* chunks(pass: string): AsyncIterable<Buffer> {
    let bytes = 0;
    for await (const chunk of handle?.createReadStream({ ...range, autoClose: false }) ?? process.stdin) {
      bytes += chunk.length;
      report(`${pass} ${size ? `${Math.floor((100 * bytes) / size)}%` : `${Math.round(bytes / 1e6)} MB`}`);
      yield chunk;
    }
  }

  const lines = splitRecords(readJsonLines(name, chunks("read")));
  const header: Line | undefined = (await lines.next()).value;
  if (!header) throw new CommandError(`${name} is empty. Give an export or a pi session file.`);
  const { keelson, type } = Object(header.value) as { keelson?: unknown; type?: unknown };
  if (keelson === "export") return readExport(header, lines);
  if (keelson === "session") {
    throw badLine(
      header,
      "This file belongs to a JSONL store. Run keelson export --store jsonl:DIRECTORY first.",
    );
  }
  if (type !== "session") {
    const fault = header.fault ?? "It is not a header.";
    throw badLine(
      header,
      `${fault} Give an export or a pi session file, as UTF-8 with one JSON object a line.`,
    );
  }
  if (size === undefined)
    throw badLine(header, "A pi session cannot come through a pipe. Give its file's path.");
  return readPiSession(header, lines, splitRecords(readJsonLines(name, chunks("converted"))));
}

async function save(name: string, incoming: Incoming, store: string, id: string): Promise<Imported> {
  const counts = { entries: 0, messages: 0 };
  async function* records() {
    for await (const record of incoming.records) {
      yield record;
      if (record.type !== "entry") continue;
      counts.entries++;
      if (record.entry.type === "message") counts.messages++;
    }
  }
  await withStore(store, { create: true }, (repo) =>
    repo.import(id, records()).catch((error: unknown) => {
      if (!(error instanceof InvalidInput || error instanceof CommitRefused)) throw error;
      throw new CommandError(`${name} is damaged. ${error.message} Nothing was imported.`, { cause: error });
    }),
  );
  return { id, ...counts, notes: incoming.notes ?? [] };
}
