import { list, value } from "../addresses.ts";
import type { PageQuery } from "../storage.ts";
import { write } from "../writes.ts";
import { same } from "./expect.ts";
import type { Cases } from "./fixture.ts";
import { addEntry, COLOUR, entry, ids, LOG, oneOfEach, range, usage } from "./samples.ts";

const JSON_SAMPLES = [
  ...[null, false, true, 0, "", "null", "1", [], {}, [[], [null]]],
  ...[0.1 + 0.2, -1.5, 1e21, 5e-324, Number.MAX_VALUE, Number.MAX_SAFE_INTEGER],
  { zebra: 1, a: 2, mango: { y: 1, x: 2 } },
  JSON.parse('{"__proto__":{"a":1},"constructor":2,"":3}'),
  JSON.parse("[".repeat(250) + "]".repeat(250)),
];

/** Entries, values, lists and the ledger, as they read back. */
export const dataCases: Cases = {
  async "every type of entry reads back whole"(fixture) {
    const entries = [
      { ...entry("d", null), startedAt: 5, recovered: true, args: { id: 1, seq: 2 } } as const,
      entry("c", "d", "compaction"),
      entry("b", "c", "branch_summary"),
      entry("a", "b", "custom"),
      { id: "bare", parentId: "a", timestamp: 0.5, type: "custom", customType: "no data" } as const,
    ];
    const writer = await fixture.session();
    await writer.commit(entries.map(write.entry));
    const stored = entries.map((one, index) => ({ ...one, seq: index + 1 }));
    await fixture.everyView(writer, async (session) => {
      for (const one of stored) same(await session.getEntry(one.id), one, "getEntry");
      same(await session.scanEntries(), stored, "scanEntries");
      same(await session.scanBranch({ from: "bare", order: "oldestFirst" }), stored, "scanBranch");
    });
  },

  // A provider's prompt cache holds only if a request is the same, byte for byte, after a restart.
  async "JSON reads back as written, with its fields in order"(fixture) {
    const writer = await fixture.session();
    await writer.commit(
      JSON_SAMPLES.flatMap((data, index) => [
        write.set(value("json", `${index}`), data),
        write.append(LOG, data),
        write.entry({
          id: `${index}`,
          parentId: null,
          timestamp: 1,
          type: "custom",
          customType: "json",
          data,
        }),
        write.usage({ ...usage(`${index}`), details: data }),
      ]),
    );
    await fixture.everyView(writer, async (session) => {
      const found = {
        values: await Promise.all(
          JSON_SAMPLES.map((_, index) => session.getValue(value("json", `${index}`))),
        ),
        items: (await session.readList(LOG)).map((item) => item.value),
        entries: (await session.scanEntries()).map((one) => one.type === "custom" && one.data),
        usage: (await session.readUsage()).map((row) => row.details),
      };
      for (const [kind, data] of Object.entries(found)) {
        same(data, JSON_SAMPLES, kind);
        same(JSON.stringify(data), JSON.stringify(JSON_SAMPLES), `the text of ${kind}`);
      }
    });
  },

  async "a value is replaced, deleted and set again"(fixture) {
    const writer = await fixture.session();
    await writer.setValue(COLOUR, { old: true });
    await writer.setValue(COLOUR, { new: true });
    same(await writer.scanValues(COLOUR), [{ key: COLOUR.key, seq: 2, value: { new: true } }], "replaced");
    await writer.deleteValue(COLOUR);
    const reopened = await fixture.everyView(writer, async (session) => {
      same(await session.getValue(COLOUR), undefined, "deleted");
      same(await session.scanValues(value("app")), [], "a scan after the delete");
    });
    await reopened.setValue(COLOUR, "again");
    same(await reopened.getValue(COLOUR), "again", "set again");
  },

  async "a prefix scan stays in its namespace, in key order"(fixture) {
    const writer = await fixture.session();
    await writer.commit([
      ...["b", "ab", "", "a", "abc", "B"].map((key) => write.set(value("n", key), key)),
      write.set(value("na", "b"), "elsewhere"),
      write.set(value("n.a", ""), "elsewhere"),
      write.append(list("n", "aa"), "a list"),
    ]);
    await fixture.everyView(writer, async (session) => {
      const scan = async (prefix: string) =>
        (await session.scanValues(value("n", prefix))).map((v) => v.value);
      same(await scan(""), ["", "B", "a", "ab", "abc", "b"], "no prefix");
      same(await scan("ab"), ["ab", "abc"], "prefix ab");
      same(await scan("abcd"), [], "prefix abcd");
    });
  },

  async "a delete touches only its own address and kind"(fixture) {
    const writer = await fixture.session();
    const keys = ["a", "ab", "b"];
    await writer.commit(
      keys.flatMap((key) => [write.set(value("n", key), 1), write.append(list("n", key), 1)]),
    );
    await writer.commit([write.delete(value("n", "a")), write.deleteList(list("n", "b"))]);
    await writer.commit([write.delete(value("m", "ab")), write.deleteList(list("n", ""))]);
    await fixture.everyView(writer, async (session) => {
      same(
        (await session.scanValues(value("n"))).map(({ key }) => key),
        ["ab", "b"],
        "values",
      );
      const lists = await Promise.all(keys.map((key) => session.readList(list("n", key))));
      same(
        lists.map((items) => items.length),
        [1, 1, 0],
        "list lengths",
      );
    });
  },

  async "entries, list items and usage rows page by seq"(fixture) {
    const writer = await fixture.session();
    // Ids that fall as seq rises, on separate branches.
    for (const id of ["e", "d", "c", "b", "a"]) await writer.commit(oneOfEach(id));
    await fixture.everyView(writer, async (session) => {
      const readers: [string, number, (page: PageQuery) => Promise<{ seq: number }[]>][] = [
        ["scanEntries", 1, (page) => session.scanEntries(page)],
        ["readUsage", 2, (page) => session.readUsage(page)],
        ["readList", 4, (page) => session.readList(LOG, page)],
      ];
      for (const [name, first, read] of readers) {
        const all = range(5).map((index) => first + 4 * index);
        for (const cursor of [undefined, 0, first, first + 5, first + 16, 2 ** 40]) {
          for (const limit of [undefined, 0, 2, 2 ** 40]) {
            const expected = all.filter((seq) => seq > (cursor ?? 0)).slice(0, limit);
            const found = (await read({ cursor, limit })).map(({ seq }) => seq);
            same(found, expected, `${name} with cursor ${cursor} and limit ${limit}`);
          }
        }
      }
    });
  },

  async "a value, an item and an entry can each hold megabytes"(fixture) {
    const text = "a\u00e9\u20ac\u{1f600}\n".repeat(200_000);
    const writer = await fixture.session();
    await writer.commit([
      write.set(COLOUR, text),
      write.append(LOG, text),
      addEntry("a", null, "message", text),
    ]);
    await fixture.everyView(writer, async (session) => {
      same(await session.getValue(COLOUR), text, "getValue");
      same(await session.readList(LOG), [{ seq: 2, value: text }], "readList");
      same(await session.getEntry("a"), { ...entry("a", null, "message", text), seq: 3 }, "getEntry");
    });
  },

  async "a commit can hold 10,000 writes, and reads have no hidden limit"(fixture) {
    const names = range(2500).map((index) => `${10_000 + index}`);
    const writer = await fixture.session();
    await writer.commit(
      names.flatMap((id, index) => [
        addEntry(id, names[index - 1] ?? null),
        write.usage(usage(id)),
        write.set(value("many", id), id),
        write.append(LOG, id),
      ]),
    );
    await fixture.everyView(writer, async (session) => {
      same(ids(await session.scanEntries()), names, "scanEntries");
      same(ids(await session.scanBranch({ from: "12499" })), names.toReversed(), "scanBranch");
      same(ids(await session.readUsage()), names, "readUsage");
      same(
        (await session.scanValues(value("many"))).map(({ key }) => key),
        names,
        "scanValues",
      );
      same(
        (await session.readList(LOG)).map((item) => item.value),
        names,
        "readList",
      );
    });
  },
};
