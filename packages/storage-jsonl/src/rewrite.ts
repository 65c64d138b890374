import type { FileHandle } from "node:fs/promises";
import type { Replacement, SetWrite } from "@keelson/session";
import type { Catalog } from "./catalog.ts";
import { isSealed } from "./checksum.ts";
import { Draft } from "./draft.ts";
import { BAD_CHECKSUM, damage, encodeWrite, type Header, isWriteAt, type Listed } from "./format.ts";
import { readLines } from "./lines.ts";
import type { SessionPaths } from "./names.ts";

/** The file to be replaced. */
interface Source {
  readonly handle: FileHandle;
  readonly size: number;
  readonly catalog: Catalog;
  readonly lastSeq: number;
  /** As of the new file. */
  readonly listed: Listed;
  /** Throws if it has been removed or replaced. */
  checkPlace(): void;
}

/** How the new file is to differ from the old. */
export interface Changes {
  /** Values that it holds besides, each with the next `seq`. */
  readonly added?: readonly SetWrite[];
  /** Records that it holds in place of others. Together they take one `seq`. */
  readonly replaced?: readonly Replacement[];
}

/** A file that has taken the old one's name. */
interface Rewritten {
  readonly draft: Draft;
  readonly lastSeq: number;
  /** Points the catalog at the new file. */
  moveSlots(): void;
}

/**
 * Copies the live records, byte for byte and in their order, to a file that replaces the old one. If that fails, as on
 * a full disk, the old file is untouched.
 * @throws StoreCorrupt if the old file was damaged since it was opened.
 */
export async function rewrite(
  paths: SessionPaths,
  header: Header,
  durable: boolean,
  source: Source,
  { added = [], replaced }: Changes,
): Promise<Rewritten> {
  const slots = [...source.catalog.slots()].sort((a, b) => a.offset - b.offset);
  const offsets: number[] = [];
  const additions: Parameters<Catalog["apply"]>[] = [];
  const substitutes = new Map(
    replaced?.map((record) => {
      const { seq: _, ...write } = record;
      return [source.catalog.slotOf(record), Buffer.from(encodeWrite(write))];
    }),
  );
  let lastSeq = source.lastSeq + (replaced ? 1 : 0);

  const fill = async (draft: Draft) => {
    await copyAccess(source.handle, draft.handle);
    let slot = slots[0];
    let lineNumber = 0;
    for await (const lines of readLines(source.handle.fd, source.size)) {
      for (const { bytes, offset, number } of lines) {
        lineNumber = number;
        const end = offset + bytes.length;
        if (!slot || slot.offset >= end) continue;
        // A new checksum must not vouch for bytes that have gone bad.
        if (!isSealed(bytes)) throw damage(paths.file, number, BAD_CHECKSUM);
        for (; slot && slot.offset < end; slot = slots[offsets.length]) {
          const start = slot.offset - offset;
          const write = bytes.subarray(start, start + slot.length);
          if (!isWriteAt(bytes, start, slot.length)) {
            throw damage(paths.file, number, "the line moved while the session was open");
          }
          offsets.push(draft.keep(slot.seq, substitutes.get(slot) ?? write));
        }
      }
    }
    if (slot) throw damage(paths.file, lineNumber + 1, "the rest of the file is missing");
    for (const write of added) {
      const json = Buffer.from(encodeWrite(write));
      additions.push([write, ++lastSeq, draft.keep(lastSeq, json), json.length]);
    }
    draft.mark(lastSeq, source.listed);
  };
  const moveSlots = () => {
    for (const [index, slot] of slots.entries())
      source.catalog.move(slot, offsets[index] as number, substitutes.get(slot)?.length);
    for (const addition of additions) source.catalog.apply(...addition);
  };

  const place = (rename: () => void) => {
    source.checkPlace();
    rename();
  };
  const draft = await Draft.publish(paths, header, durable, fill, place);
  return { draft, lastSeq, moveSlots };
}

/** A rewrite by root must not take the file from its owner. */
async function copyAccess(from: FileHandle, to: FileHandle): Promise<void> {
  const [wanted, actual] = await Promise.all([from.stat(), to.stat()]);
  if (wanted.uid !== actual.uid || wanted.gid !== actual.gid) await to.chown(wanted.uid, wanted.gid);
  if (wanted.mode !== actual.mode) await to.chmod(wanted.mode);
}
