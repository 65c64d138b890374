import { compareKeys, value } from "../addresses.ts";
import type { Repo } from "../repo.ts";
import { laneHead, PENDING_NAMESPACE } from "../reserved.ts";
import { operationRow } from "../run-rows.ts";
import {
  SESSION_STATUSES,
  type SessionInfo,
  type SessionQuery,
  type SessionStatus,
} from "../session-info.ts";
import { LAST_RUN_FAILED } from "../standing.ts";
import { indexRow } from "../store-index.ts";
import { type Write, write } from "../writes.ts";
import { same, show } from "./expect.ts";
import type { Cases } from "./fixture.ts";
import { addEntry, COLOUR, range, seededRandom } from "./samples.ts";

const pending = (key: string) => value<number>(PENDING_NAMESPACE, key);
const [LANE, ASIDE, TIMER] = [pending("lane/main"), pending("aside"), pending("lane.timers/main")];
const [WAITING, ABORTING] = [indexRow<number>("run/waiting/1"), indexRow<number>("run/aborting/2")];
const FAIL = write.set(LAST_RUN_FAILED, "run");
const set = (...addresses: (typeof LANE)[]) => addresses.map((address) => write.set(address, 1));

/** A session of each standing, but for `lastRunFailed`. */
const KINDS: readonly Write[][] = [
  [],
  set(TIMER),
  set(LANE),
  set(LANE, WAITING),
  set(LANE, ABORTING),
  set(ASIDE),
];

async function infoOf(repo: Repo, id: string): Promise<SessionInfo> {
  return (await repo.list({ prefix: id, limit: 1 }))[0] as SessionInfo;
}

/** Waits until the store's clock has passed `time`, by committing to a session of its own. */
async function pass(repo: Repo, time: number): Promise<void> {
  const clock = await repo.open("~clock", { create: true });
  for (let tries = 0; tries < 10_000 && (await infoOf(repo, clock.id)).activeAt <= time; tries++)
    await clock.setValue(COLOUR, "tick");
  await clock.close();
}

/** What a query must give, worked out the slow and plain way. */
function expected(all: SessionInfo[], query: SessionQuery): SessionInfo[] {
  const {
    prefix = "",
    status = SESSION_STATUSES,
    activeSince = 0,
    activeBefore = 1e15,
    order = "id",
  } = query;
  const sorted = all.toSorted(
    (a, b) => (order === "id" ? 0 : a.activeAt - b.activeAt) || compareKeys(a.id, b.id),
  );
  if (order === "newest") sorted.reverse();
  return sorted
    .slice(sorted.indexOf(query.cursor as SessionInfo) + 1)
    .filter((info) => info.id.startsWith(prefix) && [status].flat().includes(info.status))
    .filter((info) => info.activeAt >= Number(activeSince) && info.activeAt < Number(activeBefore))
    .filter((info) => info.pending === (query.pending ?? info.pending))
    .filter((info) => info.lastRunFailed === (query.lastRunFailed ?? info.lastRunFailed))
    .slice(0, query.limit);
}

/** What a listing says of each session, and how it filters and orders by that. */
export const listingCases: Cases = {
  async "a session's standing follows its marks, through an import and not into a fork"(fixture) {
    const [repo, other] = [await fixture.connect(), await fixture.connect()];
    const session = await repo.create({ id: "s" });
    const steps: [SessionStatus, failed: boolean, Write[]][] = [
      ["idle", false, set(TIMER, indexRow("run/completed/0"))],
      ["resumable", false, set(LANE)],
      ["aborting", false, set(operationRow("aborting", "1"))],
      ["waiting", false, set(operationRow("waiting", "2"))],
      ["resumable", false, [operationRow("aborting", "1"), operationRow("waiting", "2")].map(write.delete)],
      ["aborting", false, set(ABORTING)],
      ["waiting", false, set(WAITING, indexRow("run/waiting/3"))],
      [
        "waiting",
        false,
        [write.delete(indexRow("run/waiting/3")), write.delete(indexRow("run/waiting/never"))],
      ],
      ["set_aside", true, [...set(ASIDE), FAIL]],
      ["aborting", true, [write.delete(ASIDE), ...set(WAITING), write.delete(WAITING)]],
      ["idle", true, [ABORTING, LANE, TIMER].map(write.delete)],
      ["idle", false, [write.delete(LAST_RUN_FAILED)]],
    ];
    for (const [index, [status, lastRunFailed, writes]] of steps.entries()) {
      await session.commit(writes);
      await repo.import(`s${index}`, repo.export("s"));
      const found = await other.list({ status, lastRunFailed });
      const ids = found.map(({ id }) => id).filter((id) => id === "s" || id === `s${index}`);
      same(ids, ["s", `s${index}`], `the sessions that are ${status} after ${show(writes)}`);
    }
    await repo.fork("s5", { id: "fork" });
    const fork = await infoOf(await fixture.reconnect(), "fork");
    same([fork.status, fork.lastRunFailed], ["idle", false], "the fork");
  },

  async "any commit but a host's upkeep is activity, as are an import and a fork"(fixture) {
    const repo = await fixture.connect();
    let session = await repo.create({ id: "s" });
    const made = await infoOf(repo, "s");
    same(made.activeAt, made.createdAt, "a new session's activeAt");
    const moves = async (act: () => Promise<unknown>, id = "s") => {
      const { activeAt } = await infoOf(repo, "s");
      await pass(repo, activeAt);
      await act();
      return (await infoOf(repo, id)).activeAt > activeAt;
    };
    for (const change of [addEntry("a", null), write.set(COLOUR, 1), write.delete(COLOUR), ...set(LANE)])
      same(await moves(() => session.commit([change])), true, `activity after ${show(change)}`);
    const upkeep = [...set(value("keelson.exits"), WAITING), write.set(laneHead("main"), { tipId: null })];
    const reopen = async () => {
      await session.close();
      await repo.migrate();
      session = await repo.open("s");
      await session.commit(upkeep);
      await session.close();
    };
    same(await moves(reopen), false, "activity after opening, upkeep and closing");
    same(await moves(() => repo.import("copy", repo.export("s")), "copy"), true, "an import's activity");
    same(await moves(() => repo.fork("s", { id: "fork" }), "fork"), true, "a fork's activity");
  },

  async "filters, orders and cursors combine"(fixture) {
    const repo = await fixture.connect();
    const random = seededRandom(3);
    const any = <T>(choices: readonly T[]) => choices[random(choices.length)] as T;
    const starts = ["a/", "a0", "b/\u{1f600}", "b/\ud83d", `c${"x".repeat(70)}`];
    const sessions = await Promise.all(range(24).map((index) => repo.create({ id: any(starts) + index })));
    // Commits that start together often share a time, which the ids must then order.
    for (const round of range(4)) {
      await pass(repo, (await repo.list({ order: "newest", limit: 1 }))[0]?.activeAt ?? 0);
      const commits = KINDS.map((writes, kind) =>
        sessions[4 * kind + round]?.commit([write.set(COLOUR, 1), ...writes, ...(round % 2 ? [FAIL] : [])]),
      );
      await Promise.all(commits);
    }
    const all = await repo.list();
    same(new Set(all.map(({ status }) => status)).size, SESSION_STATUSES.length, "the number of statuses");
    const maybe = <T>(choices: readonly T[]) => (random(3) ? undefined : any(choices));
    const times = all.flatMap(({ activeAt }) => [activeAt, activeAt + 0.5, new Date(activeAt)]);
    for (const _ of range(300)) {
      const query = {
        prefix: maybe(["a", "b/\ud83d", "q", ...starts]),
        status: maybe([...SESSION_STATUSES, ["waiting", "idle", "waiting"] as const, []]),
        pending: maybe([true, false]),
        lastRunFailed: maybe([true, false]),
        activeSince: maybe(times),
        activeBefore: maybe(times),
        order: any([undefined, "id", "newest", "oldest"] as const),
        limit: any([undefined, 0, 1, 3]),
        cursor: random(2) ? undefined : any(all),
      };
      same(await repo.list(query), expected(all, query), `list(${show(query)})`);
    }
  },
};
