import type { Context } from "./context.ts";
import { InvalidInput } from "./errors.ts";
import { entryLabel, type LaneHead, laneHead, lanePins, MAIN_LANE, sessionName } from "./reserved.ts";
import { Session } from "./session.ts";
import type { SessionRecord } from "./writes.ts";

/** What to fork. With neither `lane` nor `at`, the whole tree and every lane are copied. */
export interface ForkOptions {
  /** Copies this lane's branch, which becomes the fork's `main`. */
  readonly lane?: string;
  /** Copies the branch up to this entry, in place of the lane's tip. With null, no entry is copied. */
  readonly at?: string | null;
  /** The fork's id. */
  readonly id?: string;
}

const HEADS = laneHead("").namespace;
const PINS = lanePins("").namespace;
const LABELS = entryLabel("").namespace;

/** The records of a fork: history, settings and application data, with idle lanes and no usage. */
export async function* forkRecords(
  source: Session,
  options: ForkOptions,
  context: Context,
): AsyncIterable<SessionRecord> {
  const whole = options.lane === undefined && options.at === undefined;
  const branch = whole ? undefined : await findBranch(source, options, context);
  const keeps = (entryId: string) => branch?.entryIds.has(entryId) ?? true;

  for await (const record of Session.dump(source, context)) {
    if (record.type === "usage") continue;
    if (record.type === "entry") {
      if (keeps(record.entry.id)) yield record;
    } else if (!record.namespace.startsWith("keelson.") || record.namespace === sessionName.namespace) {
      yield record;
    } else if (record.namespace === LABELS) {
      if (keeps(record.key)) yield record;
    } else if (record.namespace === HEADS && !branch) {
      yield { ...record, value: { tipId: (record.value as LaneHead).tipId } };
    } else if (record.namespace === PINS && (!branch || record.key === branch.lane)) {
      yield branch ? { ...record, key: MAIN_LANE } : record;
    }
  }
  if (branch) {
    const value: LaneHead = { tipId: branch.tipId };
    yield { type: "set", seq: source.lastSeq + 1, namespace: HEADS, key: MAIN_LANE, value };
  }
}

async function findBranch(source: Session, { lane = MAIN_LANE, at }: ForkOptions, context: Context) {
  const head = await source.getValue(laneHead(lane), context);
  if (!head && lane !== MAIN_LANE) {
    throw new InvalidInput(`The session has no lane ${JSON.stringify(lane)}. Name one of its lanes.`);
  }
  const tipId = at === undefined ? (head?.tipId ?? null) : at;
  const entryIds = new Set<string>();
  if (tipId !== null)
    for await (const { id } of source.walkBranch({ from: tipId }, context)) entryIds.add(id);
  return { lane, tipId, entryIds };
}
