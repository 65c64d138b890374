// The two connections on which a node listens.
import { forEachCall, type PostgresStore, SEND_HINT } from "@keelson/storage-postgres";
import type { HintLine, RelayLine } from "../backend.ts";

/** A line that has fallen silent is replaced after this long. */
const TIMEOUT_MS = 10_000;

const HINT = forEachCall("hint text", `SELECT ${SEND_HINT}`);

const SECRET_TABLE = `CREATE TABLE relay_secret (secret text NOT NULL);
  INSERT INTO relay_secret VALUES (gen_random_uuid()::text || gen_random_uuid())`;
const NOTIFY = `SELECT count(pg_notify(channel, payload))
  FROM unnest($1::text[], $2::text[]) AS piece (channel, payload)`;

export function postgresHintLine({ database, owner }: PostgresStore): HintLine {
  const connection = database.sibling({ max: 1, idleTimeoutMillis: 0, query_timeout: TIMEOUT_MS });
  // The network has likely lost the others too. A node with a lease leaves this to that, and so rides out a shorter gap.
  connection.onSilence = () => {
    if (!owner.id) database.dropConnections();
  };
  const line: HintLine = {
    onHint() {},
    listen: async () => void (await connection.query(`LISTEN "keelson.${database.settings.schema}"`)),
    send: async (hint) => void (await database.gather(HINT, { hint })),
    close: () => connection.close(),
  };
  connection.pool.on("connect", (client) =>
    client.on("notification", ({ payload = "" }) => line.onHint(payload)),
  );
  return line;
}

export function postgresRelayLine(store: PostgresStore): RelayLine {
  const connection = store.database.sibling({
    max: 1,
    idleTimeoutMillis: 0,
    query_timeout: TIMEOUT_MS,
  });
  const line: RelayLine = {
    onNotification() {},
    onCut() {},
    async readSecret() {
      await store.extend("relay_secret", SECRET_TABLE);
      const [row] = await connection.query<{ secret: string }>("SELECT secret FROM relay_secret");
      if (!row) throw new Error("The table relay_secret is empty. Drop it, and it is made again.");
      return row.secret;
    },
    async listen(channels) {
      // A listener that is frozen would otherwise keep the server from clearing its queue of notifications.
      await connection.query(`SET tcp_user_timeout = ${TIMEOUT_MS}; UNLISTEN *;
        ${channels.map((channel) => `LISTEN "${channel}";`).join(" ")}`);
    },
    async notify(pieces) {
      await connection.query(NOTIFY, [
        pieces.map(({ channel }) => channel),
        pieces.map(({ payload }) => payload),
      ]);
    },
    close: () => connection.close(),
  };
  connection.pool.on("connect", (client) => {
    client.on("notification", ({ channel, payload = "" }) => line.onNotification({ channel, payload }));
    client.once("error", () => line.onCut());
  });
  return line;
}
