import { toJson } from "@keelson/session";
import { type EntryBody, InvalidInput, type JsonObject, newEntryId } from "keelson";
import { z } from "zod";
import { conform } from "../shapes.ts";
import { type Remark, toBodies } from "./bodies.ts";

const dated = z.object({ type: z.string().min(1), timestamp: z.iso.datetime({ offset: true }) });
const linked = z.object({ id: z.string().min(1), parentId: z.string().nullable() });
const named = z.object({ name: z.string().nullish() });
const labelled = z.object({ targetId: z.string(), label: z.string().nullish() });

/** One record's place in the tree, without its content. */
export interface Place {
  /** Counts the records from 0, the header included. */
  readonly index: number;
  readonly parent: Place | undefined;
  /** The id of its last entry, which its children hang from. */
  readonly entryId: string;
  /** The time in that id. A tool result takes its response's. */
  readonly idTimestamp: number;
  /** On a compaction: the record that its tail starts at. */
  firstKept?: Place;
  /** The last compaction whose tail holds this record. */
  lastKeptBy?: Place;
}

/** Checks a record, and gives its time and the bodies of its entries. */
export function readRecord(value: unknown, remark: Remark = () => {}) {
  const record = conform(dated, toJson(value, "The record"), "record") as JsonObject & z.infer<typeof dated>;
  if (record.type === "session")
    throw new InvalidInput("A second session starts here. Give it a file of its own.");
  const timestamp = Date.parse(record.timestamp);
  return { record, timestamp, bodies: toBodies(record, timestamp, remark) };
}

/** The records from `last` back to `first`, or none if `first` is not on that path. */
export function pathBack(last: Place | undefined, first: Place | undefined): Place[] {
  const path: Place[] = [];
  for (let place = last; first && place && place.index >= first.index; place = place.parent) path.push(place);
  return path.at(-1) === first ? path : [];
}

/** The shape of a pi session: all that must be known of the whole file before its records can be streamed. */
export class Outline {
  readonly places: Place[] = [];
  readonly byId = new Map<unknown, Place>();
  /** By entry id. */
  readonly labels = new Map<string, string>();
  name: string | undefined;
  readonly #isChain: boolean;

  constructor(version: number) {
    this.#isChain = version === 1;
  }

  /** Adds the next record. @throws InvalidInput if it is malformed, or does not fit the tree. */
  add(value: unknown, remark: Remark): void {
    const { record, timestamp, bodies } = readRecord(value, remark);
    const parent = this.#isChain ? this.places.at(-1) : this.#parentOf(record);
    const idTimestamp = parent && isToolResult(bodies.at(-1)) ? parent.idTimestamp : Math.max(0, timestamp);
    const place = { index: this.places.length + 1, parent, entryId: newEntryId(idTimestamp), idTimestamp };
    this.places.push(place);
    if (record.id !== undefined) this.byId.set(record.id, place);

    if (record.type === "compaction" && !record.retainedTail) this.#findTail(place, record, remark);
    if (
      record.type === "branch_summary" &&
      (record.fromId ?? "root") !== "root" &&
      !this.byId.has(record.fromId)
    ) {
      remark("A branch summary's fromId names no earlier record. The summary is kept without it");
    }
    if (record.type === "session_info") this.name = conform(named, record, "record").name || undefined;
    if (record.type === "label") {
      const { targetId, label } = conform(labelled, record, "label");
      const target = this.byId.get(targetId);
      if (!target) remark("A label names no earlier record. It labels nothing");
      else if (label) this.labels.set(target.entryId, label);
      else this.labels.delete(target.entryId);
    }
  }

  #parentOf(record: JsonObject): Place | undefined {
    const { id, parentId } = conform(linked, record, "record");
    if (this.byId.has(id))
      throw new InvalidInput(`The id ${JSON.stringify(id)} is used twice. Delete one of them.`);
    if (parentId === null || this.byId.has(parentId)) return this.byId.get(parentId);
    const next = "Restore that record, or set parentId to one that is there.";
    throw new InvalidInput(`Its parent ${JSON.stringify(parentId)} is on no earlier line. ${next}`);
  }

  #findTail(compaction: Place, record: JsonObject, remark: Remark): void {
    const { firstKeptEntryId: id, firstKeptEntryIndex: index } = record;
    const byIndex = this.#isChain && typeof index === "number";
    // Index 0 is the header, so a tail from there starts at the first record.
    compaction.firstKept = byIndex ? this.places[Math.max(index, 1) - 1] : this.byId.get(id);
    const tail = pathBack(compaction.parent, compaction.firstKept);
    for (const place of tail) place.lastKeptBy = compaction;
    if (tail.length === 0 && compaction.firstKept !== compaction) {
      remark("A compaction's first kept record is not on its branch. The model will see only its summary");
    }
  }
}

function isToolResult(body: EntryBody | undefined): boolean {
  return body?.type === "message" && body.message.role === "toolResult";
}
