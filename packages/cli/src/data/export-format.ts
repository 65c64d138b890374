import { createHash } from "node:crypto";
import { FormatTooNew, type SessionRecord } from "keelson";
import { z } from "zod";
import { CommandError } from "../errors.ts";
import { safeJson } from "../text.ts";
import { atLine, badLine, type Line } from "./json-lines.ts";
import { conform, entryShape, misfit } from "./shapes.ts";

/** The format of this release's stores and exports. */
export const FORMAT = 2;
const AGAIN = "Copy or export it again.";
const headerShape = z.object({ format: z.int().min(1), id: z.string().min(1) });
const endShape = z.strictObject({ keelson: z.literal("end"), sha256: z.string().optional() });
const recordShape = z.object({ type: z.enum(["entry", "usage", "set", "append"]), seq: z.int().min(1) });

/** A session on its way in. `notes` is complete once the records have been read. */
export interface Incoming {
  readonly id: string;
  readonly records: AsyncIterable<SessionRecord> | Iterable<SessionRecord>;
  readonly notes?: readonly string[];
}

/** The lines of an export: a header, the records, and an end line with the checksum of all before it. */
export async function* exportLines(
  id: string,
  format: number,
  records: AsyncIterable<SessionRecord>,
): AsyncIterable<string> {
  const header = { keelson: "export", format, id };
  const hash = createHash("sha256").update(JSON.stringify(header));
  // Held back until the session has opened, so that an export that cannot start prints nothing.
  let held = `${safeJson(header)}\n`;
  for await (const record of records) {
    hash.update(JSON.stringify(record));
    yield `${held}${safeJson(record)}\n`;
    held = "";
  }
  yield `${held}${safeJson({ keelson: "end", sha256: hash.digest("hex") })}\n`;
}

/** Reads an export. Its records throw instead of ending unless the file was whole, which undoes the import. */
export function readExport(header: Line, rest: AsyncIterable<Line>): Incoming {
  const { format, id } = atLine(header, () => conform(headerShape, header.value, "header"));
  if (format > FORMAT) throw new FormatTooNew(header.file, format, FORMAT);
  return { id, records: readRecords(header, rest) };
}

async function* readRecords(header: Line, rest: AsyncIterable<Line>): AsyncIterable<SessionRecord> {
  // The parsed values are hashed, so line ends, spacing and escapes may change on the way.
  const hash = createHash("sha256").update(atLine(header, () => JSON.stringify(header.value)));
  let end: z.infer<typeof endShape> | undefined;
  let malformed: Error | undefined;
  for await (const line of rest) {
    const { value, fault } = line;
    if (fault) throw badLine(line, `${fault} The file is cut short or damaged. ${AGAIN}`);
    if (end) throw badLine(line, "It follows the export's end line. Give each export a file of its own.");
    if (typeof value === "object" && value !== null && "keelson" in value) {
      end = atLine(line, () => conform(endShape, value, "end line"));
      continue;
    }
    hash.update(atLine(line, () => JSON.stringify(value)));
    const record = atLine(line, () => conform(recordShape, value, "record")) as SessionRecord;
    const problem = record.type === "entry" && misfit(entryShape, record.entry);
    if (problem) malformed ??= badLine(line, `The record is malformed (${problem}). Mend that line.`);
    yield record;
  }

  const refuse = (problem: string) => new CommandError(`${header.file} ${problem} Nothing was imported.`);
  if (!end) throw refuse(`is cut short: it lacks its end line. ${AGAIN}`);
  // What a store really held can always move. Only a file that was edited must prove its shape.
  if (end.sha256 === undefined) {
    if (malformed) throw malformed;
  } else if (end.sha256 !== hash.digest("hex")) {
    const edited = 'If you edited it on purpose, make its last line {"keelson":"end"}.';
    throw refuse(`is damaged: it does not match its checksum. ${AGAIN} ${edited}`);
  }
}
