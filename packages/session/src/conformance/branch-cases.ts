import type { Session } from "../session.ts";
import type { BranchQuery } from "../storage.ts";
import { refuses, same, show } from "./expect.ts";
import type { Cases, Fixture } from "./fixture.ts";
import { addEntry, ids } from "./samples.ts";

/** The trunk is a to h. x and y branch off at c, and z is a second root. */
async function plantTree(fixture: Fixture): Promise<Session> {
  const session = await fixture.session();
  await session.commit([
    addEntry("a", null),
    addEntry("b", "a", "compaction"),
    addEntry("c", "b", "custom", "note"),
    addEntry("x", "c", "branch_summary"),
    addEntry("d", "c"),
    addEntry("z", null, "custom", "note"),
    addEntry("e", "d", "compaction"),
    addEntry("f", "e", "custom", "mark"),
    addEntry("y", "x"),
    addEntry("g", "f", "custom", "note"),
    addEntry("h", "g"),
  ]);
  return session;
}

/** A test from queries, which start at h unless they say otherwise, and the ids that each must give. */
function scans(...table: [Partial<BranchQuery>, string][]): Cases[string] {
  return async (fixture) => {
    await fixture.everyView(await plantTree(fixture), async (session) => {
      for (const [query, expected] of table) {
        same(ids(await session.scanBranch({ from: "h", ...query })).join(""), expected, show(query));
      }
    });
  };
}

const order = "oldestFirst";

/** Scans from an entry towards the root. */
export const branchCases: Cases = {
  "a scan follows parents and no other branch": scans(
    [{}, "hgfedcba"],
    [{ order: "newestFirst" }, "hgfedcba"],
    [{ order }, "abcdefgh"],
    [{ from: "y" }, "yxcba"],
    [{ from: "d" }, "dcba"],
    [{ from: "z" }, "z"],
  ),

  "a scan includes its stop, the nearest one in either order": scans(
    [{ stopAtType: "compaction" }, "hgfe"],
    [{ stopAtType: "compaction", order }, "efgh"],
    [{ stopAtType: "message" }, "h"],
    [{ stopAtType: "branch_summary" }, "hgfedcba"],
    [{ stopAtId: "d" }, "hgfed"],
    [{ stopAtId: "h" }, "h"],
    [{ stopAtId: "x" }, "hgfedcba"],
    [{ stopAtId: "absent" }, "hgfedcba"],
    [{ stopAtId: "c", stopAtType: "compaction" }, "hgfe"],
    [{ stopAtId: "g", stopAtType: "compaction" }, "hg"],
  ),

  "a filter hides entries without moving the stop, and comes before the limit": scans(
    [{ type: "message" }, "hda"],
    [{ type: "custom" }, "gfc"],
    [{ customType: "note" }, "gc"],
    [{ customType: "note", type: "message" }, ""],
    [{ type: "message", stopAtType: "compaction" }, "h"],
    [{ type: "custom", stopAtId: "d" }, "gf"],
    [{ type: "compaction", limit: 1 }, "e"],
    [{ type: "custom", limit: 2, order }, "cf"],
  ),

  "a scan pages in both orders, up to its stop": scans(
    [{ limit: 0 }, ""],
    [{ limit: 3 }, "hgf"],
    [{ limit: 3, cursor: "f" }, "edc"],
    [{ limit: 3, cursor: "c" }, "ba"],
    [{ cursor: "a" }, ""],
    [{ order, limit: 0 }, ""],
    [{ order, limit: 3 }, "abc"],
    [{ order, limit: 3, cursor: "c" }, "def"],
    [{ order, cursor: "h" }, ""],
    [{ stopAtType: "compaction", cursor: "g" }, "fe"],
    [{ stopAtType: "compaction", cursor: "e" }, ""],
    [{ stopAtId: "d", cursor: "d" }, ""],
    [{ stopAtType: "compaction", order, limit: 2 }, "ef"],
    [{ stopAtType: "compaction", order, cursor: "e" }, "fgh"],
    [{ type: "message", limit: 1, cursor: "h" }, "d"],
  ),

  async "an unknown start or cursor is refused"(fixture) {
    const session = await plantTree(fixture);
    await refuses(session.scanBranch({ from: "absent" }), "EntryNotFound");
    await refuses(session.scanBranch({ from: "absent", limit: 0 }), "EntryNotFound");
    await refuses(session.scanBranch({ from: "h", cursor: "absent" }), "EntryNotFound");
    await refuses(session.scanBranch({ from: "h", cursor: "absent", order }), "EntryNotFound");
  },
};
