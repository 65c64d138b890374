// Format 1 had no index. This works out a session's rows from what it stored, for every backend and for imports.
// It reads the runtime's values as 0.1.0 wrote them, so it stays as it is when the runtime changes.
import { MAIN_LANE, PENDING_NAMESPACE } from "./reserved.ts";
import {
  ENDED_RUN_STATUSES,
  type EndedRun,
  endedRun,
  operationRow,
  type RunStatus,
  runRows,
} from "./run-rows.ts";
import {
  beginStretch,
  continues,
  extendStretch,
  type Stretch,
  standsAlone,
  stretchRow,
} from "./spend-rows.ts";
import { LAST_RUN_FAILED } from "./standing.ts";
import { dueRow, type SetWrite } from "./store-index.ts";
import type { UsageRow } from "./usage.ts";
import type { SessionRecord } from "./writes.ts";

const RESULTS = "keelson.result";
const METAS = "keelson.op.meta";
const STATES = "keelson.op.state";
const CALLS = "keelson.op.call";

interface Meta {
  readonly kind: string;
  readonly startedAt: number;
  readonly parent?: { readonly invocationId: string };
}

interface State {
  readonly control?: { readonly status: string };
  readonly responseId?: string;
  readonly sequential?: boolean;
  readonly callCount?: number;
}

interface Call {
  readonly invocationId: string;
  readonly status: string;
  readonly approval?: unknown;
  readonly suspended?: boolean;
}

/**
 * For backends: gives the rows that one session of format 1 gains. It holds only the session's open operations. A record
 * that is damaged gains no row, so that one session cannot keep a whole store from being migrated.
 */
export class Migration {
  /** Beside the ledger, it needs only the values of these. */
  static readonly namespaces: readonly string[] = [PENDING_NAMESPACE, RESULTS, METAS, STATES, CALLS];

  readonly #pending = new Map<string, unknown>();
  readonly #metas = new Map<string, Meta>();
  readonly #states = new Map<string, State>();
  readonly #calls = new Map<string, Call>();
  #lastOfMain: { readonly seq: number; readonly runId: string; readonly failed: boolean } | undefined;
  #last: { readonly runId: string | undefined; readonly stretch: Stretch } | undefined;

  /** Takes the next record, and gives the rows that are ready. Usage rows come in order, and values in any. */
  add(record: SessionRecord): SetWrite[] {
    if (record.type === "usage") return this.#addCharge({ ...record.row, seq: record.seq });
    if (record.type !== "set") return [];
    const { namespace, key } = record;
    const value = Object(record.value);
    if (namespace === PENDING_NAMESPACE) this.#pending.set(key, record.value);
    else if (namespace === METAS) this.#metas.set(key, value);
    else if (namespace === STATES) this.#states.set(key, value);
    else if (namespace === CALLS) this.#calls.set(key, { ...value, args: undefined, result: undefined });
    const isOfMain = namespace === RESULTS && value.lane === MAIN_LANE && value.operation === "run";
    if (isOfMain && record.seq > (this.#lastOfMain?.seq ?? 0))
      this.#lastOfMain = { seq: record.seq, runId: key, failed: value.kind === "failed" };
    return namespace === RESULTS ? endedRows(value) : [];
  }

  /** As `add`, for a record that is still text. A usage row has no address. */
  addJson(
    seq: number,
    json: string,
    address?: { readonly namespace: string; readonly key: string },
  ): SetWrite[] {
    let value: UsageRow;
    try {
      value = JSON.parse(json);
    } catch {
      value = Object();
    }
    return this.add(address ? { type: "set", seq, ...address, value } : { type: "usage", seq, row: value });
  }

  /** The rest of the rows, once every record has been added. */
  finish(): SetWrite[] {
    const rows = this.#last ? [stretchRow(this.#last.stretch)] : [];
    const delegated = new Set(Array.from(this.#metas.values(), ({ parent }) => parent?.invocationId));
    for (const [pendingKey, id] of this.#pending) {
      // Only the runtime can tell when work is due. At once is early and never late, and the first drive corrects it.
      const { namespace, key } = dueRow(0, pendingKey);
      rows.push({ type: "set", namespace, key, value: 0 });
      const runId = String(id);
      const meta = pendingKey.startsWith("lane/") ? this.#metas.get(runId) : undefined;
      if (!meta || !Number.isFinite(meta.startedAt)) continue;
      const [status, lane] = [this.#statusOf(runId, delegated), pendingKey.slice("lane/".length)];
      if (meta.kind === "run") {
        rows.push(
          ...runRows({ runId, status, lane, startedAt: meta.startedAt, subagent: meta.parent && true }),
        );
      } else if (status === "aborting") {
        const { namespace, key } = operationRow(status, runId);
        rows.push({ type: "set", namespace, key, value: 0 });
      }
    }
    const mainIsRunning = this.#metas.get(String(this.#pending.get(`lane/${MAIN_LANE}`)))?.kind === "run";
    if (this.#lastOfMain?.failed && !mainIsRunning) {
      const { namespace, key } = LAST_RUN_FAILED;
      rows.push({ type: "set", namespace, key, value: this.#lastOfMain.runId });
    }
    return rows;
  }

  /** Only rows that are next to each other make a stretch here, so that one is held at a time. */
  #addCharge(row: UsageRow): SetWrite[] {
    if (!Number.isFinite(row.timestamp)) return [];
    const last = this.#last;
    const runId = standsAlone(row) ? undefined : row.runId;
    const goesOn = last && runId !== undefined && runId === last.runId && continues(last.stretch, row);
    this.#last = { runId, stretch: goesOn ? extendStretch(last.stretch, row) : beginStretch(row, undefined) };
    return last && !goesOn ? [stretchRow(last.stretch)] : [];
  }

  /** A run of 0.1.0 could be waiting only for approvals, and for subagents that had stopped. */
  #statusOf(runId: string, delegated: ReadonlySet<string | undefined>): RunStatus {
    const { control, responseId, sequential, callCount = 0 } = this.#states.get(runId) ?? {};
    if (control?.status === "cancel_requested") return "aborting";
    const next = Array.from({ length: Math.min(callCount, this.#calls.size) })
      .flatMap((_, index) => this.#calls.get(`${responseId}/${index}`) ?? [])
      .filter(({ status }) => status !== "completed" && status !== "outcome_ready")
      .slice(0, sequential ? 1 : undefined);
    const waits = ({ status, approval, suspended, invocationId }: Call) =>
      status === "awaiting_approval" ? !approval : suspended && delegated.has(invocationId);
    return next.length > 0 && next.every(waits) ? "waiting" : "resumable";
  }
}

function endedRows(result: EndedRun & { readonly operation: string }): SetWrite[] {
  const { operation, kind, lane, runId, endedAt, usage } = result;
  const isWhole = typeof lane === "string" && Number.isFinite(endedAt) && usage?.cost;
  if (operation !== "run" || !isWhole || !ENDED_RUN_STATUSES.some((status) => status === kind)) return [];
  // A result does not name its parent, but a subagent's lane is named after its run.
  return runRows(endedRun(result, lane.endsWith(`/${runId}`)));
}
