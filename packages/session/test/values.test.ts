import {
  compareKeys,
  entryIdTimestamp,
  frozen,
  newEntryId,
  withAbortSignal,
  withoutAbortSignal,
  withTelemetryContext,
} from "@keelson/session";
import { ROOT_CONTEXT } from "@opentelemetry/api";
import { expect, test } from "vitest";

test.each([0, 1])("a derived Context is cancelled by signal %i of two, and keeps its trace", (which) => {
  const trace = ROOT_CONTEXT;
  const controllers = [new AbortController(), new AbortController()];
  const parent = withTelemetryContext(trace, withAbortSignal(controllers[0].signal));
  const child = withAbortSignal(controllers[1].signal, parent);
  controllers[which].abort("why");
  expect(child.abortSignal.reason).toBe("why");
  expect(parent.abortSignal.aborted).toBe(which === 0);
  expect(withoutAbortSignal(child)).toEqual({ abortSignal: undefined, telemetryContext: trace });
});

test("frozen drops undefined fields, shares frozen parts and keeps a field named __proto__", () => {
  const shared = Object.freeze({ a: 1 });
  const record = frozen({ shared, absent: undefined, items: [JSON.parse('{"__proto__":{"b":2}}')] });
  expect(Object.keys(record)).toEqual(["shared", "items"]);
  expect(record.shared).toBe(shared);
  expect(JSON.stringify(record.items)).toBe('[{"__proto__":{"b":2}}]');
  expect(Object.isFrozen(record.items[0])).toBe(true);
});

test("keys sort as their UTF-8 bytes do", () => {
  const keys = ["\u{1f600}", "\uffff", "a", "B", "", "a\0", "\u00e9", "\u{1f600}a", "\u{1f601}"];
  const byBytes = keys.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  expect(keys.toSorted(compareKeys)).toEqual(byBytes);
});

test("entry ids of one millisecond differ, and carry it", () => {
  const ids = [newEntryId(1_800_000_000_123), newEntryId(1_800_000_000_123)];
  expect(ids[0]).not.toBe(ids[1]);
  expect(ids.map(entryIdTimestamp)).toEqual([1_800_000_000_123, 1_800_000_000_123]);
});
