import { createHash } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { StoreFailed } from "@keelson/session";
import pg from "pg";
import { forEachCall, gatherOn } from "./gather.ts";
import type { Settings } from "./options.ts";
import { FORMAT_VERSION } from "./schema.ts";

const CONNECT_TIMEOUT_MS = 10_000;
const RECONNECT_DELAY_MS = 200;
/** A cut network gives no error, so without a limit a statement would wait for ever. */
const STATEMENT_TIMEOUT_MS = 120_000;
const ADVICE = "Check the URL and the server, then try again.";
/** The SQLSTATEs of a statement whose schema, table or function is not there. */
const MISSING: readonly unknown[] = ["3F000", "42P01", "42883"];
const IDENTIFY = "SELECT to_regclass('keelson_format')::oid AS oid";
const IDENTIFY_EACH = forEachCall("unused text", IDENTIFY);

/** What all the pools of one store know of it. */
interface Identity {
  /** Of the table that marks the schema as a store. A store that is made again has another. */
  oid?: number | null;
  loss?: StoreFailed;
}

/** A pool has one time limit for connecting and for waiting in line. A busy pool is no failure, so they are parted. */
class Client extends pg.Client {
  constructor(config?: pg.ClientConfig) {
    super({ ...config, connectionTimeoutMillis: CONNECT_TIMEOUT_MS });
  }
}

const types = new pg.TypeOverrides();
// Every bigint here is a seq, a count or a time, and so a safe integer.
types.setTypeParser(pg.types.builtins.INT8, Number);

/** Runs one statement in one round trip, and gives its rows. */
export type Query = <Row>(text: string, values?: readonly unknown[]) => Promise<Row[]>;

/** A connection that is taken out of its pool. */
export interface Connection {
  readonly query: Query;
  /** Ends the open transaction, if any, and gives the connection back. It never rejects. */
  release(): Promise<void>;
}

/** A pool of connections that see the store's schema. Every failure is a `StoreFailed`. */
export class Database {
  readonly pool: pg.Pool;
  readonly settings: Settings;
  /** Called when a statement has had no answer in its time limit. */
  onSilence: () => void = () => {};
  readonly #url: string;
  /** Those of its siblings too. */
  #clients = new Set<pg.PoolClient>();
  #identity: Identity = {};

  constructor(url: string, settings: Settings, config: pg.PoolConfig = {}) {
    this.#url = url;
    this.settings = settings;
    this.pool = new pg.Pool({
      connectionString: url,
      fallback_application_name: "keelson",
      max: settings.poolSize,
      Client,
      connectionTimeoutMillis: STATEMENT_TIMEOUT_MS,
      query_timeout: STATEMENT_TIMEOUT_MS,
      keepAlive: true,
      keepAliveInitialDelayMillis: settings.leaseMs,
      allowExitOnIdle: true,
      types,
      onConnect: (client) => prepare(client, settings.schema),
      ...config,
    });
    // The pool drops an idle connection that breaks, and the next statement gets a new one.
    this.pool.on("error", () => {});
    this.pool.on("connect", (client) => this.#clients.add(client));
    this.pool.on("remove", (client) => this.#clients.delete(client));
  }

  /** Ends every sibling's connections, and so fails the statements that wait on them. Later ones connect anew. */
  dropConnections(): void {
    for (const { connection } of this.#clients) connection.stream.destroy();
  }

  /** Another pool on the same store, for work that must neither wait for this one nor hold it up. */
  sibling(config: pg.PoolConfig = {}): Database {
    const sibling = new Database(this.#url, this.settings, config);
    sibling.#identity = this.#identity;
    sibling.#clients = this.#clients;
    return sibling;
  }

  /**
   * Checks that the schema holds the store that it held at the first call. Once it does not, every statement of
   * every sibling fails too: tables of the same names would take writes that belong to the store that is gone.
   * @throws StoreFailed
   */
  async confirm(query: Query = this.query): Promise<void> {
    const [row] = await query<{ oid: number | null }>(IDENTIFY, []);
    this.#recognize(row?.oid);
  }

  /** As `confirm`, for the many writers that ask at once. */
  async confirmTogether(): Promise<void> {
    const [row] = await this.gatherPatiently<{ oid: number | null }>(IDENTIFY_EACH, {});
    this.#recognize(row?.oid);
  }

  /** Runs a SELECT and confirms the store, both in one statement. */
  readonly queryConfirmed: Query = async <Row>(text: string, values: readonly unknown[] = []) => {
    const rows = await this.query<Row & { oid: number | null; is_row: true | null }>(
      `SELECT * FROM (${IDENTIFY}) store LEFT JOIN (SELECT true AS is_row, * FROM (${text}) asked) found ON true`,
      values,
    );
    this.#recognize(rows[0]?.oid);
    return rows.filter(({ is_row }) => is_row);
  };

  /** Runs a statement as a transaction of its own. With `values` it is prepared, once for each connection. */
  readonly query: Query = async (text, values) => this.#runOnce(await this.#connect(0), text, values);

  /** As `query`, but waits out a restart of the server. Only connecting is repeated, never the statement. */
  readonly queryPatiently: Query = async (text, values) =>
    this.#runOnce(await this.#connect(this.settings.leaseMs), text, values);

  /** As `query`, in one statement with the calls that others make at about the same time. */
  readonly gather = gatherOn(this.query);

  readonly gatherPatiently = gatherOn(this.queryPatiently);

  /** Takes a connection, for a transaction of several round trips. */
  async take(): Promise<Connection> {
    const client = await this.#connect(0);
    // A connection runs one statement at a time, and its callers may overlap.
    let last: Promise<unknown> = Promise.resolve();
    const query: Query = <Row>(text: string, values?: readonly unknown[]) => {
      const rows = last.then(() => this.#run<Row>(client, text, values));
      last = rows.catch(() => {});
      return rows;
    };
    const release = () =>
      query("ROLLBACK").then(
        () => client.release(),
        () => client.release(true),
      );
    return { query, release };
  }

  /** Closes the connections, once they have all come back. */
  close(): Promise<void> {
    return this.pool.end();
  }

  async #connect(patienceMs: number): Promise<pg.PoolClient> {
    for (const deadline = performance.now() + patienceMs; ; await setTimeout(RECONNECT_DELAY_MS)) {
      try {
        return await this.pool.connect();
      } catch (error) {
        if (this.pool.ending || performance.now() >= deadline) throw this.#explain(error);
      }
    }
  }

  async #runOnce<Row>(client: pg.PoolClient, text: string, values?: readonly unknown[]): Promise<Row[]> {
    try {
      const rows = await this.#run<Row>(client, text, values);
      client.release();
      return rows;
    } catch (error) {
      // After a timeout the statement may still be running, so no connection is reused after a failure.
      client.release(true);
      throw error;
    }
  }

  async #run<Row>(client: pg.PoolClient, text: string, values?: readonly unknown[]): Promise<Row[]> {
    if (this.#identity.loss) throw this.#identity.loss;
    try {
      const result = await client.query(
        values ? { name: nameOf(text), text, values: [...values] } : { text },
      );
      return result.rows;
    } catch (error) {
      if (error instanceof Error && error.message === "Query read timeout") this.onSilence();
      // The failed connection may be in a transaction that takes no more statements, so another one asks.
      if (this.#identity.oid && error instanceof pg.DatabaseError && MISSING.includes(error.code)) {
        const probe = this.sibling({ max: 1 });
        await Promise.allSettled([probe.confirm().finally(() => probe.close())]);
      }
      throw this.#identity.loss ?? new StoreFailed(this.settings.location, error, ADVICE);
    }
  }

  #recognize(oid: number | null | undefined): void {
    this.#identity.oid ??= oid;
    if (!oid || oid !== this.#identity.oid) throw this.#lose();
  }

  #lose(): StoreFailed {
    this.#identity.loss ??= new StoreFailed(
      this.settings.location,
      new Error("its schema was dropped or replaced while the store was open"),
      "Close the repo. Restore the schema if it is gone, then open it again.",
    );
    return this.#identity.loss;
  }

  #explain(error: unknown): StoreFailed {
    const full = error instanceof Error && error.message === "timeout exceeded when trying to connect";
    const advice = "Its connections are all busy. Close read-only sessions promptly, or raise poolSize.";
    return new StoreFailed(this.settings.location, error, full ? advice : ADVICE);
  }
}

async function prepare(client: pg.ClientBase, schema: string): Promise<void> {
  // A connection that breaks while it is out of the pool fails its statement, and must not end the process.
  client.on("error", () => {});
  await client.query(`
    SET search_path = "${schema}";
    -- A migrated store refuses the writes of a connection that does not say this.
    SET keelson.format = ${FORMAT_VERSION};
    SET default_transaction_isolation = 'read committed';
    -- Plans are kept, and one that was made while a table was small would go on scanning it.
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_sort = off;
    SET jit = off;
    -- A forgotten view would hold vacuum back for the whole database.
    SET idle_in_transaction_session_timeout = '10min';
    -- A stronger setting, such as remote_apply, stays.
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`);
}

const statementNames = new Map<string, string>();

function nameOf(text: string): string {
  const name = statementNames.get(text) ?? createHash("sha256").update(text).digest("base64url");
  statementNames.set(text, name);
  return name;
}
