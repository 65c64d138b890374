import { entryMessages } from "@keelson/core/internal";
import { toJson } from "@keelson/session";
import {
  type AddingWrite,
  type EntryBody,
  entryLabel,
  MAIN_LANE,
  type Message,
  type NewEntry,
  newEntryId,
  type SessionRecord,
  sessionName,
  type ValueAddress,
  value,
} from "keelson";
import { laneHead } from "keelson/core";
import { z } from "zod";
import { CommandError } from "../../errors.ts";
import type { Incoming } from "../export-format.ts";
import { atLine, badLine, type Line } from "../json-lines.ts";
import { conform } from "../shapes.ts";
import { Outline, type Place, pathBack, readRecord } from "./outline.ts";

const NEWEST_VERSION = 3;
const headerShape = z.object({ id: z.string().min(1), version: z.int().min(1).optional() });

/**
 * Reads a pi session in two passes. The first checks all of it and keeps only its outline. The second converts it,
 * and holds just the messages that a later compaction retains.
 * @param rest The lines after the header.
 * @param again Every line, once more.
 */
export async function readPiSession(
  header: Line,
  rest: AsyncIterable<Line>,
  again: AsyncIterable<Line>,
): Promise<Incoming> {
  const { id, version = 1 } = atLine(header, () =>
    conform(headerShape, toJson(header.value, "It"), "header"),
  );
  if (version > NEWEST_VERSION) {
    throw badLine(
      header,
      `This is version ${version} of pi's format, and Keelson reads 1 to ${NEWEST_VERSION}.`,
    );
  }

  const outline = new Outline(version);
  const remarks = new Map<string, number[]>();
  let torn: Line | undefined;
  for await (const line of rest) {
    // A tear is followed by the end of the file, or on its own line by the record that was written next.
    if (torn && torn.number !== line.number) {
      throw badLine(torn, `${torn.fault} Mend or delete that line in a copy of the file.`);
    }
    const remark = (text: string) => remarks.get(text)?.push(line.number) ?? remarks.set(text, [line.number]);
    if (torn) remark("A torn record comes before a whole one. Only the torn one was left out");
    torn = line.fault ? line : undefined;
    if (!torn) atLine(line, () => outline.add(line.value, remark));
  }
  if (torn) remarks.set("The last record is torn or damaged. It was left out", [torn.number]);

  const notes = [...remarks].map(
    ([text, [first, ...more]]) => `${text} (line ${first}${more.length ? ` and ${more.length} more` : ""}).`,
  );
  return { id, notes, records: numbered(convert(header, outline, again)) };
}

async function* convert(
  header: Line,
  outline: Outline,
  lines: AsyncIterable<Line>,
): AsyncIterable<AddingWrite> {
  const { places, byId, labels, name } = outline;
  const retained = new Map<Place, readonly Message[]>();

  function resolve(body: EntryBody, place: Place): EntryBody {
    if (body.type === "branch_summary") return { ...body, fromId: byId.get(body.fromId)?.entryId ?? null };
    if (body.type !== "compaction" || !place.firstKept) return body;
    const tail = pathBack(place.parent, place.firstKept).reverse();
    const retainedTail = tail.flatMap((kept) => retained.get(kept) ?? []);
    for (const kept of tail) if (kept.lastKeptBy === place) retained.delete(kept);
    return { ...body, retainedTail };
  }

  // Counts the records as `Place.index` does, so the header has no place.
  let index = 0;
  for await (const line of lines) {
    const place = line.fault ? undefined : places[index++ - 1];
    if (!place) continue;
    const { timestamp, bodies } = atLine(line, () => readRecord(line.value));
    const seen: Message[] = [];
    let parentId = place.parent?.entryId ?? null;
    for (const body of bodies) {
      const id = body === bodies.at(-1) ? place.entryId : newEntryId(place.idTimestamp);
      const entry = { ...resolve(body, place), id, parentId, timestamp };
      yield { type: "entry", entry };
      yield* usageOf(entry, place);
      // An older compaction inside a tail adds nothing: the newer summary covers it.
      if (entry.type !== "compaction") seen.push(...entryMessages({ ...entry, seq: 0 }, {}));
      parentId = id;
    }
    if (place.lastKeptBy) retained.set(place, seen);
  }
  if (index <= places.length)
    throw new CommandError(`${header.file} changed while it was read. Import it again.`);

  yield set(value("pi.session"), header.value);
  if (name) yield set(sessionName, name);
  for (const [entryId, label] of labels) yield set(entryLabel(entryId), label);
  yield set(laneHead(MAIN_LANE), { tipId: places.at(-1)?.entryId ?? null });
}

function* usageOf(entry: NewEntry, { idTimestamp }: Place): Iterable<AddingWrite> {
  if (entry.type !== "message" || entry.message.role !== "assistant") return;
  const { id: entryId, timestamp, message } = entry;
  const id = newEntryId(idTimestamp);
  yield {
    type: "usage",
    row: { id, timestamp, lane: MAIN_LANE, source: "assistant", entryId, usage: message.usage },
  };
}

function set<T>({ namespace, key }: ValueAddress<T>, content: T): AddingWrite {
  return { type: "set", namespace, key, value: content };
}

async function* numbered(writes: AsyncIterable<AddingWrite>): AsyncIterable<SessionRecord> {
  let seq = 0;
  for await (const write of writes) yield { ...write, seq: ++seq };
}
