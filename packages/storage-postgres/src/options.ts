import { checkOptions, InvalidInput, type RepoOptions, wantsSyncs } from "@keelson/session";
import pg from "pg";

/** How to open a PostgreSQL store. */
export interface PostgresOptions extends RepoOptions {
  /** The schema that holds the store and nothing else. Defaults to the URL's `?schema=`, then to `keelson`. */
  readonly schema?: string;
  /** With `false`, a missing schema is a `StoreNotFound` error and nothing is made. Defaults to `true`. */
  readonly create?: boolean;
  /** The most connections that the open sessions share. Read-only views get as many again. Defaults to 8. */
  readonly poolSize?: number;
  /** How long a silent process keeps its sessions, by the database's clock. Defaults to 15,000. */
  readonly leaseMs?: number;
}

/** Checked options, with their defaults. */
export interface Settings extends Required<PostgresOptions> {
  /** Names the store in errors. */
  readonly location: string;
}

const DEFAULT_SCHEMA = "keelson";

/** @throws InvalidInput */
export function resolveSettings(url: string, options: PostgresOptions): Settings {
  checkOptions(options, "a PostgreSQL store", ["schema", "create", "durability", "poolSize", "leaseMs"]);
  const { create = true, poolSize = 8, leaseMs = 15_000 } = options;
  const location = describePostgresUrl(url, options.schema);
  const schema = options.schema ?? schemaOf(url);
  if (!/^(?!pg_)[a-z_][a-z0-9_]{0,39}$/.test(schema)) {
    throw new InvalidInput(
      `The schema is ${JSON.stringify(schema)}. Use up to 40 of a-z, 0-9 and _, not starting with a digit or pg_.`,
    );
  }
  const durability = wantsSyncs(options) ? "power" : "process";
  if (!Number.isSafeInteger(poolSize) || poolSize < 1) {
    throw new InvalidInput(`poolSize is ${poolSize}. Pass a whole number from 1 up.`);
  }
  if (!Number.isSafeInteger(leaseMs) || leaseMs < 500 || leaseMs > 3_600_000) {
    throw new InvalidInput(`leaseMs is ${leaseMs}. Pass a whole number from 500 to 3,600,000.`);
  }
  return { schema, create, durability, poolSize, leaseMs, location };
}

/**
 * A store's URL as it may be shown: without its password or its other parameters.
 * @throws InvalidInput, which does not quote the URL.
 */
function describePostgresUrl(url: string, schema?: string): string {
  // An `@` after the host means that a `/`, `?` or `#` cut the password, whose pieces would pass for other parts.
  if (typeof url !== "string" || !/^postgres(?:ql)?:\/\/[^/?#\s]*(?:[/?#][^@\s]*)?$/i.test(url))
    throw badUrl();
  let client: pg.Client;
  try {
    client = new pg.Client({ connectionString: url });
  } catch (error) {
    // The parser also reads the certificate files that the URL names.
    if (error instanceof Error && "syscall" in error) {
      throw new InvalidInput(
        `A file that the PostgreSQL URL names cannot be read (${error.message}). Check it.`,
      );
    }
    throw badUrl();
  }
  const { user = "", host, port, database = "" } = client;
  const name = schema ?? schemaOf(url);
  return `postgres://${user}@${host}:${port}/${database}${name === DEFAULT_SCHEMA ? "" : `?schema=${name}`}`;
}

function schemaOf(url: string): string {
  return new URLSearchParams(/\?[^#]*/.exec(url)?.[0]).get("schema") ?? DEFAULT_SCHEMA;
}

function badUrl(): InvalidInput {
  return new InvalidInput(
    "That is not a PostgreSQL URL. Write postgres://user:PASSWORD@host:port/database, and percent-encode any space, /, ?, # or @ within a part.",
  );
}
