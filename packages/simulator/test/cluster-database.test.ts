// The simulator's database is only worth as much as it agrees with the real one. So both get the same random calls.
// Nothing here waits for time to pass: a lease is ended by shortening it, and a delay is either an hour or none.
import { connect } from "@keelson/cluster/internal";
import { INDEX_NAMESPACE } from "@keelson/session";
import { OwnershipLost } from "@keelson/storage-postgres";
import { postgresOwnerRows, SessionWriter } from "@keelson/storage-postgres/internal";
import { expect, onTestFinished } from "vitest";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import { jobsOn } from "../src/cluster/database/jobs.ts";
import { mailboxOn } from "../src/cluster/database/mailbox.ts";
import * as owners from "../src/cluster/database/owners.ts";
import { sessionsOn } from "../src/cluster/database/sessions.ts";
import { Tables } from "../src/cluster/database/tables.ts";
import { Random } from "../src/world/random.ts";

const { postgres, test } = usePostgres("the simulator's database");
const HOUR = 3_600_000;
const SESSIONS = ["a", "b", "c"];
const KEYS = ["due/1", "due/5", "untold/x"];

async function realDatabase() {
  const { store, mailbox, sessions, jobs } = await connect(postgres.newUrl(), { leaseMs: HOUR }, () => {});
  const { database } = store;
  const lines = new Map();
  const shared = postgresOwnerRows(database);
  onTestFinished(async () => {
    await jobs.stop();
    await Promise.all([shared, ...lines.values(), store].map((each) => each.close()));
  });
  const lineOf = (id) => lines.get(id) ?? lines.set(id, postgresOwnerRows(database)).get(id);
  return {
    ...shared,
    mailbox,
    sessions,
    jobs,
    register: (id) => lineOf(id).register(id),
    renew: (id, asked) => lineOf(id).renew(id, asked),
    lapse: async (id) => void (await database.query("UPDATE owners SET lease = '-1 ms' WHERE id = $1", [id])),
    async disconnect(id) {
      await lines.get(id)?.close();
      lines.delete(id);
      // The server may take a moment to notice.
      await database.query("SELECT pg_advisory_xact_lock(lock_key($1))", [id]);
    },
    commit: (claim, lastSeq, write) =>
      new SessionWriter(database, undefined, { ...claim, lastSeq }, () => undefined).commit([write]).then(
        () => true,
        (error) => (error instanceof OwnershipLost ? false : Promise.reject(error)),
      ),
    async remove(id, kind, claim) {
      const values = [id, kind, claim?.ownerId ?? null, claim?.number ?? null];
      return (await database.query("SELECT delete_session($1, $2, $3, $4) AS outcome", values))[0].outcome;
    },
  };
}

function simulatedDatabase() {
  const contents = new Map();
  const of = (id) => contents.get(id) ?? contents.set(id, { seq: 0, keys: new Set() }).get(id);
  const time = { now: 0 };
  const tables = new Tables(time, {
    lastSeq: (id) => of(id).seq,
    indexKeys: (id) => of(id).keys,
    erase: (id) => contents.delete(id),
    flush() {},
  });
  const ask = async (_statement, work) => {
    time.now++;
    return tables.journal.transact(work);
  };
  const on =
    (work) =>
    (...values) =>
      ask("", () => work(tables, ...values));
  return {
    mailbox: mailboxOn(tables, ask, () => {}),
    sessions: sessionsOn(tables, ask, () => undefined),
    jobs: jobsOn(tables, ask),
    register: (id) => on(owners.register)(id, HOUR),
    renew: on(owners.renew),
    resign: on(owners.resign),
    claim: on(owners.claim),
    release: on(owners.release),
    releaseStrays: on(owners.releaseStrays),
    remove: on(owners.deleteSession),
    lapse: on((_, id) => tables.owners.get(id) && tables.owners.put(tables.owners.get(id), { leaseMs: -1 })),
    disconnect: on((_, id) => void tables.locks.delete(id)),
    commit: on((_, claim, lastSeq, { type, key }) => {
      if (!owners.mayCommit(tables, claim, lastSeq)) return false;
      of(claim.sessionId).seq++;
      of(claim.sessionId).keys[type === "set" ? "add" : "delete"](key);
      return true;
    }),
  };
}

/** Each kind of call draws its arguments, and gives the call to make on both databases. */
function randomCalls(random) {
  const known = { owners: [], claims: [], commands: [0], claimCount: 0 };
  const recent = (items, count) => random.pick(items.slice(-count));
  const session = () => random.pick(SESSIONS);
  const owner = () => recent(known.owners, 3);
  const held = () => recent(known.claims, 3);
  const holding = ({ sessionId, sessionNumber, ownerId } = held()) => ({
    session: sessionId,
    sessionNumber,
    owner: ownerId,
  });
  const seqOf = (claim) => claim.seq + random.pick([0, 0, 0, 1, -1]);
  const command = () => recent(known.commands, 5);
  const work = () => [
    ["due/", random.pick(["due/3", "due/9"])],
    ...(random.chance(0.5) ? [["untold/", "untold0"]] : []),
  ];
  const job = () => ({
    key: random.pick(["k", "l", "m", "n"]),
    wake: { session: session(), at: random.between(0, 999) },
  });
  const sorted = (items) => items.map((item) => JSON.stringify(item)).sort();
  const call =
    (path, ...values) =>
    (database) => {
      const [part, name] = path.split(".");
      return name ? database[part][name](...values) : database[part](...values);
    };
  const noting = (make, note) => Object.assign(make, { note });
  const taken = new Map();

  return {
    register() {
      const id = `00000000-0000-4000-8000-${String(known.owners.length).padStart(12, "0")}`;
      const retired = known.owners.at(-3);
      known.owners.push(id);
      return (database) => database.register(id).then(() => retired && database.disconnect(retired));
    },
    claim(mode = random.pick(["write", "create", "create", "createNew"])) {
      const asked = { ownerId: owner(), number: ++known.claimCount, sessionId: session() };
      return noting(
        (database) =>
          database
            .claim(asked, mode)
            .then(({ outcome, sessionNumber, lastSeq }) =>
              outcome === "claimed" ? { outcome, sessionNumber, lastSeq } : { outcome },
            ),
        ({ sessionNumber, lastSeq }) =>
          sessionNumber && known.claims.push({ ...asked, sessionNumber, seq: lastSeq }),
      );
    },
    renew: (claim = held()) =>
      call("renew", owner(), [{ sessionNumber: claim.sessionNumber, seq: seqOf(claim) }]),
    die: () => call(random.pick(["lapse", "disconnect", "resign"]), owner()),
    release: () => call("release", held()),
    releaseStrays: () =>
      call("releaseStrays", owner(), known.claimCount - random.between(0, 5), [held().number]),
    commit(claim = held()) {
      const write = {
        type: random.pick(["set", "set", "delete"]),
        namespace: INDEX_NAMESPACE,
        key: random.pick(KEYS),
        value: 1,
      };
      return noting(call("commit", claim, seqOf(claim), write), (stored) => stored && claim.seq++);
    },
    remove: (claim = held()) =>
      random.chance(0.5)
        ? call("remove", session(), "delete")
        : call("remove", claim.sessionId, random.pick(["delete", "prune", "discard"]), claim),
    add({ sessionId, sessionNumber } = held()) {
      const attempt = random.chance(0.3) ? { at: 7, sessionNumber } : undefined;
      const body = { kind: random.pick(["send", "abort"]) };
      return noting(
        call("mailbox.add", attempt ? sessionId : session(), body, { attempt }),
        ({ number }) => number && known.commands.push(number),
      );
    },
    take: (by = holding()) =>
      noting(
        call("mailbox.take", by, random.between(1, 99)),
        (row) => row && taken.set(by.session, row.number),
      ),
    amend: (by = holding()) =>
      call("mailbox.amend", by, taken.get(by.session) ?? 0, { kind: "abort", openId: "x" }),
    reply: (by = holding()) =>
      call("mailbox.reply", by, random.pick([taken.get(by.session) ?? 0, command()]), "done"),
    refuse:
      (make = call("mailbox.refuse", session(), command(), "no")) =>
      (database) =>
        make(database).then(sorted),
    stillWaits: () => call("mailbox.stillWaits", session(), command()),
    replies: () => call("mailbox.replies", [command()]),
    inspect: () => call("sessions.inspect", session(), work()),
    park: (claim = held()) =>
      call(
        "sessions.park",
        holding(claim),
        seqOf(claim),
        random.pick([HOUR, -1, -3 * HOUR]),
        random.pick([undefined, { missing: ["tool"] }]),
      ),
    parkUnclaimed: () => call("sessions.parkUnclaimed", session(), random.pick([HOUR, -1])),
    beginSweep: () => call("sessions.beginSweep", random.pick([0, HOUR])),
    findUnattended:
      (make = call("sessions.findUnattended", work(), random.pick([0, 2 * HOUR]))) =>
      (database) =>
        make(database).then(sorted),
    newsOf: () => call("sessions.newsOf", owner(), SESSIONS),
    ownerOf: () => call("sessions.ownerOf", session()),
    stamps: () => call("sessions.stamps", SESSIONS),
    queue: () =>
      random.chance(0.8)
        ? call("jobs.add", [{ ...job(), isUrgent: random.chance(0.5) }])
        : call("jobs.addLater", job(), random.pick([0, HOUR])),
    fetch(make = call("jobs.fetch", random.between(1, 2), random.chance(0.5)), removes = random.chance(0.5)) {
      return async (database) => {
        const jobs = await make(database);
        if (removes && jobs.length > 0) await database.jobs.remove(jobs.map(({ id }) => id));
        return sorted(jobs.map(({ wake }) => wake));
      };
    },
  };
}

/** A gathered statement's rows also have their call's position, and other columns that only the server needs. */
const comparable = (answer) =>
  answer.then(
    (value) =>
      value &&
      JSON.parse(JSON.stringify(value, (key, field) => (["call", "told"].includes(key) ? undefined : field))),
    (error) => (error.name === "SessionNotFound" ? { thrown: error.name } : Promise.reject(error)),
  );

test("the simulated database answers as PostgreSQL does", async () => {
  const [real, simulated] = [await realDatabase(), simulatedDatabase()];
  const random = new Random(22);
  const calls = randomCalls(random);
  const often = [
    "claim",
    "claim",
    "claim",
    "commit",
    "commit",
    "add",
    "take",
    "take",
    "reply",
    "reply",
    "inspect",
    "inspect",
    "queue",
  ];
  const lasting = Object.keys(calls).filter((name) => !["register", "die"].includes(name));
  const deck = [...Object.keys(calls), ...lasting, ...lasting, ...often];
  const answers = new Map(deck.map((name) => [name, new Set()]));
  const play = async (name, make, step) => {
    const answer = await comparable(make(real));
    expect(await comparable(make(simulated)), `${name}, at step ${step}`).toEqual(answer);
    make.note?.(answer);
    answers.get(name).add(JSON.stringify(answer));
  };
  await play("register", calls.register(), 0);
  await play("claim", calls.claim("create"), 0);
  for (let step = 1; step <= 2500; step++) {
    const name = random.pick(deck);
    await play(name, calls[name](), step);
  }

  // Only the calls that give nothing had one answer throughout.
  const constant = [...answers].filter(([, seen]) => seen.size < 2).map(([name]) => name);
  expect(constant).toEqual(["register", "die", "release", "releaseStrays", "park", "parkUnclaimed", "queue"]);
  expect(answers.get("remove").size).toBe(5);
});
