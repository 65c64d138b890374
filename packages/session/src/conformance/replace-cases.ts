import { BACKGROUND_CONTEXT } from "../context.ts";
import { InvalidInput } from "../errors.ts";
import { deepFreeze } from "../json.ts";
import { Session } from "../session.ts";
import type { Replacement, SessionRecord } from "../writes.ts";
import { same } from "./expect.ts";
import { besideViews, type Cases } from "./fixture.ts";
import { addEntry, COLOUR, entry, exported, oneOfEach } from "./samples.ts";

/** Replaces as `redact` does. False for a backend that does not offer it. */
async function replace(session: Session, records: Replacement[]): Promise<boolean> {
  try {
    await session.mutate(() => Session.replace(session, deepFreeze(records), BACKGROUND_CONTEXT));
  } catch (error) {
    if (error instanceof InvalidInput) return false;
    throw error;
  }
  await session.sync();
  await besideViews(Session.erase(session, BACKGROUND_CONTEXT));
  return true;
}

/** Other content for the records of `oneOfEach("b", "a")`. */
function changed(record: SessionRecord): Replacement | undefined {
  if (record.type === "entry" && record.entry.id === "b")
    return { ...record, entry: entry("b", "a", "message", "a longer text, with é") };
  if (record.type === "usage" && record.row.id === "b")
    return { ...record, row: { ...record.row, details: 1 } };
  return record.type === "set" && record.namespace === COLOUR.namespace
    ? { ...record, value: "" }
    : undefined;
}

/** A backend without `replace` passes these, and refuses `redact`. */
export const replaceCases: Cases = {
  async "records change in place, in their own session only, and commits go on"(fixture) {
    const repo = await fixture.connect();
    const [session, other] = [await repo.create({ id: "s" }), await repo.create({ id: "t" })];
    for (const each of [session, other])
      await each.commit([...oneOfEach("a"), ...oneOfEach("b", "a"), addEntry("c", "b")]);
    const [before, untouched] = [await exported(repo, "s"), await exported(repo, "t")];
    const [revision] = await repo.revisions(["s"]);
    const { lastSeq } = session;
    if (
      !(await replace(
        session,
        before.flatMap((record) => changed(record) ?? []),
      ))
    )
      return;

    same(session.lastSeq, lastSeq + 1, "lastSeq");
    same((await repo.revisions(["s"]))[0] === revision, false, "the revision is the same");
    same(
      await exported(repo, "s"),
      before.map((record) => changed(record) ?? record),
      "the session",
    );
    same(await exported(repo, "t"), untouched, "its neighbour");
    await session.commit([addEntry("d", "c")]);
    const seq = before.find((record) => record.type === "entry" && record.entry.id === "b")?.seq;
    const expected = { ...entry("b", "a", "message", "a longer text, with é"), seq };
    await fixture.everyView(session, async (view) => {
      same(await view.getEntry("b"), expected, "getEntry");
      same((await view.scanBranch({ from: "d" }))[2], expected, "scanBranch");
      same((await view.scanEntries())[1], expected, "scanEntries");
      same((await view.readUsage())[1]?.details, 1, "readUsage");
      same(await view.getValue(COLOUR), "", "getValue");
      same(view.lastSeq, session.lastSeq, "lastSeq");
    });
  },

  async "with no records it still takes one seq"(fixture) {
    const session = await fixture.session();
    await session.commit(oneOfEach("a"));
    const expected = session.lastSeq + 1;
    if (await replace(session, []))
      await fixture.everyView(session, async (view) => same(view.lastSeq, expected, "lastSeq"));
  },

  async "a view that was open does not change"(fixture) {
    const repo = await fixture.connect();
    const session = await repo.create({ id: "s" });
    await session.commit([...oneOfEach("a"), ...oneOfEach("b", "a")]);
    const records = (await exported(repo, "s")).flatMap((record) => changed(record) ?? []);
    const view = await repo.open("s", { readOnly: true });
    if (await replace(session, records)) same(await view.getValue(COLOUR), "b", "the view's value");
  },
};
