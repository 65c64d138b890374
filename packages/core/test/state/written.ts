// Shows what `stateWrites` gives for a change, in a form that a test can state whole.
import { stateWrites } from "@keelson/core/internal";
import { expect } from "vitest";

export const GONE = "deleted";
export const isRow = ({ namespace }) => namespace === "keelson.index";
const shown = (writes, name) => {
  const byName = Object.fromEntries(
    writes.map((each) => [name(each), each.type === "set" ? each.value : GONE]),
  );
  expect(Object.keys(byName), "nothing is written twice").toHaveLength(writes.length);
  return byName;
};

/** The values that are written, by namespace and key. */
export const values = (before, after) =>
  shown(
    stateWrites(before, after).filter((each) => !isRow(each)),
    ({ namespace, key }) => `${namespace.replace("keelson.", "")} ${key}`,
  );

/** The rows of the index that are written, with no zeros before their times. */
export const rowName = ({ key }) => key.replace(/\/0+(?=\d)/g, "/");
export const rows = (before, after) => shown(stateWrites(before, after).filter(isRow), rowName);
