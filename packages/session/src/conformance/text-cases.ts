import { list, value } from "../addresses.ts";
import { write } from "../writes.ts";
import { same, show } from "./expect.ts";
import type { Cases } from "./fixture.ts";
import { AWKWARD_NAMES, addEntry, entry, exported, ids, pendingWork, usage } from "./samples.ts";

const startingWith = (prefix: string) => AWKWARD_NAMES.filter((name) => name.startsWith(prefix));

/** Any JavaScript string, in every place that takes one. */
export const textCases: Cases = {
  async "any string is a session id"(fixture) {
    const first = await fixture.connect();
    for (const id of AWKWARD_NAMES.toReversed()) {
      // They stay open, so that two ids that shared a lock would collide.
      await (await first.create({ id })).setValue(pendingWork(), id);
    }
    const repo = await fixture.reconnect();
    same(ids(await repo.list()), AWKWARD_NAMES, "list");
    same(ids(await repo.list({ pending: true })), AWKWARD_NAMES, "pending sessions");
    for (const [index, id] of AWKWARD_NAMES.entries()) {
      same(ids(await repo.list({ prefix: id })), startingWith(id), `prefix ${show(id)}`);
      const next = AWKWARD_NAMES.slice(index + 1, index + 3);
      same(ids(await repo.list({ cursor: id, limit: 2 })), next, `cursor ${show(id)}`);
    }
    for (const id of AWKWARD_NAMES) {
      const session = await repo.open(id);
      same(await session.getValue(pendingWork()), id, "the session's content");
      await session.close();
      await repo.delete(id);
    }
    same(await repo.list(), [], "list after deleting");
  },

  async "any string is a key or a namespace"(fixture) {
    const writer = await fixture.session();
    await writer.commit(
      AWKWARD_NAMES.toReversed().flatMap((name) => [
        write.set(value("keys", name), name),
        write.set(value(name, "key"), { [name]: name }),
        write.append(list("keys", name), name),
        write.append(list(name), name),
      ]),
    );
    const reopened = await fixture.everyView(writer, async (session) => {
      const keys = async (prefix: string) =>
        (await session.scanValues(value("keys", prefix))).map((v) => v.key);
      same(await keys(""), AWKWARD_NAMES, "every key");
      for (const name of AWKWARD_NAMES) {
        same(await keys(name), startingWith(name), `prefix ${show(name)}`);
        same(await session.getValue(value("keys", name)), name, "a value by key");
        const inNamespace = (await session.scanValues(value(name))).map((found) => found.value);
        same(inNamespace, [{ [name]: name }], "the values of a namespace");
        for (const address of [list("keys", name), list(name)]) {
          same(
            (await session.readList(address)).map((item) => item.value),
            [name],
            "a list",
          );
        }
      }
    });
    for (const name of AWKWARD_NAMES) {
      same(await reopened.getValue(value("keys", name)), name, "a value after others were deleted");
      same((await reopened.readList(list(name))).length, 1, "a list after others were deleted");
      await reopened.commit([write.delete(value("keys", name)), write.deleteList(list(name))]);
      same(await reopened.readList(list(name)), [], "a deleted list");
    }
    same(await reopened.scanValues(value("keys")), [], "deleted values");
  },

  async "any string is an entry id, a usage id or a custom type"(fixture) {
    const entries = AWKWARD_NAMES.map((name, index) =>
      entry(name, AWKWARD_NAMES[index - 1] ?? null, "custom"),
    );
    const writer = await fixture.session();
    await writer.commit([...entries.map(write.entry), ...AWKWARD_NAMES.map((id) => write.usage(usage(id)))]);
    const from = AWKWARD_NAMES.at(-1) ?? "";
    await fixture.everyView(writer, async (session) => {
      same(ids(await session.readUsage()), AWKWARD_NAMES, "usage ids");
      for (const [index, name] of AWKWARD_NAMES.entries()) {
        same(await session.getEntry(name), { ...entries[index], seq: index + 1 }, "getEntry");
        same(ids(await session.scanBranch({ from, customType: name })), [name], "customType");
        const [stop] = await session.scanBranch({ from, stopAtId: name, order: "oldestFirst", limit: 1 });
        same(stop?.id, name, "stopAtId");
        const [next] = await session.scanBranch({ from, cursor: name, limit: 1 });
        same(next?.id, AWKWARD_NAMES[index - 1], "cursor");
      }
    });
  },

  async "any string survives an export and an import"(fixture) {
    const repo = await fixture.connect();
    const writes = AWKWARD_NAMES.flatMap((name) => [
      addEntry(name, null),
      write.usage(usage(name)),
      write.set(value(name, name), name),
      write.append(list(name, name), name),
    ]);
    await (await repo.create({ id: "s" })).commit(writes);
    await repo.import("../\0\ud800", repo.export("s"));
    const expected = writes.map((one, index) => ({ ...one, seq: index + 1 }));
    same(await exported(await fixture.reconnect(), "../\0\ud800"), expected, "the copy");
  },
};
