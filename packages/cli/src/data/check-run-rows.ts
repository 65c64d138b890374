// `repo.list`, `repo.runs` and `repo.spend` believe the index, so a row that is missing, wrong or left over gives a wrong answer.
import { isDeepStrictEqual } from "node:util";
import {
  addresses,
  type LaneState,
  openOperationRow,
  openRun,
  readOpenLaneNames,
  restoreLane,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  beginStretch,
  endedRun,
  extendStretch,
  frozen,
  hasSums,
  INDEX_NAMESPACE,
  type IndexedRun,
  indexRow,
  LAST_RUN_FAILED,
  OPEN_RUN_STATUSES,
  OPERATION_PREFIX,
  runRows,
  type Session,
  SPEND_PREFIX,
  type Stretch,
  StretchFinder,
  type StretchStart,
  stretchRow,
} from "@keelson/session";

const quote = JSON.stringify;

/** Each run has its rows, and no row is without its run. */
export async function* checkRunRows(session: Session): AsyncIterable<string> {
  const rows = new Map<string, unknown>();
  for (const prefix of ["run/", "actor/"]) {
    for await (const { key, value } of session.walkValues(indexRow(prefix))) rows.set(key, value);
  }
  for await (const forms of runsOf(session)) {
    const expected = forms.map(runRows).find((each) => each.every(({ key }) => rows.has(key)));
    if (!expected) yield `run ${quote(forms[0]?.runId)} lacks a row in the index, so a search may miss it`;
    for (const { key, value } of expected ?? forms.flatMap(runRows)) {
      // A result does not say whether it is a subagent's.
      const [found, wanted] = [rows.get(key), value].map((row) => ({ ...Object(row), subagent: undefined }));
      if (expected && !isDeepStrictEqual(found, wanted))
        yield `${INDEX_NAMESPACE}/${key} does not match its run`;
      rows.delete(key);
    }
  }
  for (const key of rows.keys()) yield `${INDEX_NAMESPACE}/${key} is left over: there is no such run`;
  const failedId = await session.getValue(LAST_RUN_FAILED);
  if (
    failedId !== undefined &&
    (await session.getValue(addresses.result(String(failedId))))?.kind !== "failed"
  )
    yield `${INDEX_NAMESPACE}/${LAST_RUN_FAILED.key} is left over: it names no run that failed`;
}

/** Each run, in every form that its rows may have. One that format 1 left open may be under any open status. */
async function* runsOf(session: Session): AsyncIterable<IndexedRun[]> {
  for await (const { value: result } of session.walkValues(addresses.result(""))) {
    if (result?.operation === "run" && result.usage?.cost) yield [endedRun(result, false)];
  }
  for await (const lane of openLanes(session)) {
    const run = openRun(lane);
    if (run) yield lane?.unindexed ? OPEN_RUN_STATUSES.map((status) => ({ ...run, status })) : [run];
  }
}

async function* openLanes(session: Session): AsyncIterable<LaneState | undefined> {
  for (const name of await readOpenLaneNames(session, BACKGROUND_CONTEXT))
    yield await restoreLane(session, name, BACKGROUND_CONTEXT, true);
}

/** A compaction or a navigation has a row exactly while it waits or is being aborted. */
export async function* checkOperationRows(session: Session): AsyncIterable<string> {
  const keys = new Set((await session.scanValues(indexRow(OPERATION_PREFIX))).map(({ key }) => key));
  for await (const lane of openLanes(session)) {
    const key = openOperationRow(lane)?.key;
    if (key && !keys.delete(key))
      yield `${INDEX_NAMESPACE}/${key} is missing, so a list has the wrong status`;
  }
  for (const key of keys) yield `${INDEX_NAMESPACE}/${key} is left over: no operation has that status`;
}

/** Each charge of the ledger is in one row, and each row's sums are those of its charges. */
export async function* checkSpendRows(session: Session): AsyncIterable<string> {
  const rows = new Map<string, StretchStart>();
  for await (const { key, value } of session.walkValues(indexRow<StretchStart>(SPEND_PREFIX)))
    rows.set(key, { ...value });
  const finder = new StretchFinder([...rows.values()]);
  const summed = new Map<StretchStart, Stretch>();
  let [uncounted, firstUncounted] = [0, ""];
  for await (const charge of session.walkUsage()) {
    const row = finder.stretchOf(charge);
    const soFar = row && summed.get(row);
    if (row) summed.set(row, soFar ? extendStretch(soFar, charge) : beginStretch(charge, row.actor));
    else if (uncounted++ === 0) firstUncounted = charge.id;
  }
  if (uncounted > 0)
    yield `the index leaves out ${uncounted} of the ledger's rows, from ${quote(firstUncounted)} on, so spend is too low`;
  for (const [key, row] of rows) {
    const stretch = summed.get(row);
    const matches =
      stretch &&
      stretchRow(stretch).key === key &&
      (!hasSums(row) || isDeepStrictEqual(row, frozen(stretch)));
    if (!matches) yield `${INDEX_NAMESPACE}/${key} does not match the ledger`;
  }
}
