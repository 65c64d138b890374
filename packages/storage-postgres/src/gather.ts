// A statement costs this process and the server far more than a row does. So the calls that many sessions make at about
// the same time travel as the rows of one statement, which is one transaction. A lone call waits only for the end of
// the event loop's turn, and the busier the process is, the larger its groups get.
import { nextTurn } from "@keelson/session";
import { serverError } from "./errors.ts";
import { REFUSED } from "./schema.ts";

/** Larger groups save little more, and leave this process idle for longer while the server works on one. */
const MAX_CALLS = 32;
const MAX_CHARACTERS = 1024 * 1024;
/** How long a group holds back the next, and how long it waits for a lock that one of its calls needs. */
const PATIENCE_MS = 50;
/** The SQLSTATEs of a group that was rolled back for the sake of one call: its refusal, a lock or a deadlock. */
const FOR_ONE_CALL: readonly unknown[] = [REFUSED, "55P03", "40P01"];

/** SQL for the JSON array `calls` as rows with these columns, and with their position from 1 as `ordinality`. */
export function callRows(parameters: string, calls = "$1::json"): string {
  const patience = `CASE WHEN json_array_length(${calls}) = 1 THEN ${calls}
    WHEN set_config('lock_timeout', '${PATIENCE_MS}', true) <> '' THEN ${calls} END`;
  return `ROWS FROM (json_to_recordset(${patience}) AS (${parameters})) WITH ORDINALITY calls`;
}

/** A statement for `gather` that runs a SELECT for each call. The offset keeps the planner from making it a join. */
export function forEachCall(parameters: string, select: string): string {
  return `SELECT ordinality AS call, found.* FROM ${callRows(parameters)}, LATERAL (${select} OFFSET 0) found`;
}

/** The same statement, whose commit does not wait for the disk. */
export function unflushed(statement: string): string {
  return `${statement}, set_config('synchronous_commit', 'off', true)`;
}

/**
 * In a procedure, this comes between its writes and its hints. NOTIFY locks the whole server until its commit, so it must
 * not wait for the disk. And a group that runs out of patience is sent again, which must not happen once it has committed.
 */
export const HINTS_FOLLOW = "COMMIT; SET LOCAL lock_timeout = 0";

/** SQL that sends `hint` to the nodes of the store's cluster. */
export const SEND_HINT = "pg_notify('keelson.' || current_schema, hint)";

/** A row of a group's answer, with the position of the call that it is for. */
interface Answer {
  readonly call: number;
}

interface Call {
  readonly json: string;
  resolve(rows: Answer[]): void;
  reject(error: unknown): void;
}

/**
 * Makes one call of a statement that takes a JSON array of calls, and gives that call's rows. The call's text must be
 * fit for PostgreSQL, as stored names and JSON are. If it fails it does so alone, unless the connection or the server does.
 */
export type Gather = <Row>(text: string, values: object) => Promise<Row[]>;

/** @param query A procedure gives its rows as JSON, in the column `answers`. */
export function gatherOn(query: <Row>(text: string, values: readonly unknown[]) => Promise<Row[]>): Gather {
  const gatherers = new Map<string, Gatherer>();
  const sender = (text: string) => async (calls: string) =>
    (await query<Answer & { answers?: Answer[] }>(text, [calls])).flatMap((row) => row.answers ?? row);
  return (text, values) => {
    const gatherer = gatherers.get(text) ?? new Gatherer(sender(text));
    gatherers.set(text, gatherer);
    return gatherer.call(values) as Promise<never>;
  };
}

/** Groups the calls of one statement. */
class Gatherer {
  readonly #send: (calls: string) => Promise<Answer[]>;
  #calls: Call[] = [];
  #characters = 0;
  /** Settles when the next group may go. */
  #turn: Promise<void> = Promise.resolve();

  /** @param send Runs the statement on a JSON array of calls. */
  constructor(send: (calls: string) => Promise<Answer[]>) {
    this.#send = send;
  }

  call(values: object): Promise<Answer[]> {
    const json = JSON.stringify(values);
    if (this.#calls.length >= MAX_CALLS || this.#characters + json.length > MAX_CHARACTERS) this.#dispatch();
    const calls = this.#calls;
    if (calls.length === 0)
      void this.#turn.then(nextTurn).then(() => this.#calls === calls && this.#dispatch());
    this.#characters += json.length;
    return new Promise((resolve, reject) => calls.push({ json, resolve, reject }));
  }

  #dispatch(): void {
    const calls = this.#calls;
    if (calls.length === 0) return;
    this.#calls = [];
    this.#characters = 0;
    this.#turn = new Promise((resolve) => {
      const timer = setTimeout(resolve, PATIENCE_MS);
      void this.#run(calls).then(() => {
        clearTimeout(timer);
        resolve();
      });
    });
  }

  async #run(calls: readonly Call[]): Promise<void> {
    try {
      const rows = calls.map((): Answer[] => []);
      for (const row of await this.#send(`[${calls.map(({ json }) => json).join()}]`))
        rows[row.call - 1]?.push(row);
      for (const [index, { resolve }] of calls.entries()) resolve(rows[index] as Answer[]);
    } catch (error) {
      const isForOne = calls.length > 1 && FOR_ONE_CALL.includes(serverError(error)?.code);
      for (const call of calls) isForOne ? void this.#run([call]) : call.reject(error);
    }
  }
}
