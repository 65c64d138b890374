import pg from "pg";

/** What this process has sent to PostgreSQL. Each statement is one round trip. */
export const statements = { roundTrips: 0, commits: 0 };

const { query } = pg.Client.prototype;
pg.Client.prototype.query = function (statement, ...rest) {
  statements.roundTrips++;
  if (statement.text?.includes("commit_writes($1")) statements.commits++;
  return query.call(this, statement, ...rest);
};
