import { addresses, REDACTED } from "@keelson/core/internal";
import { EntryNotFound, InvalidInput } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ABORTING,
  among,
  call,
  ended,
  operation,
  prompt,
  response,
  result,
  set,
  toolCall,
} from "../records.ts";
import { changedBy, IDLE, queued, redact, sent, stored } from "./redactions.ts";

describe("a signal", () => {
  const taken = (id) => set(addresses.signalId(id), "hash");
  const kept = (id) => (_tipId, lastSeq) => {
    const seq = lastSeq + 1;
    return [
      taken(id),
      set(addresses.signalBody(seq), { id, value: "Secret", reported: true }),
      set(addresses.keptSignal("reply", seq), { seq, at: 5 }),
    ];
  };
  const records = [
    kept("kept"),
    kept("other"),
    taken("taken"),
    response("ask", 1, [toolCall("a")]),
    result("a", 2),
    taken("later"),
    prompt("last", 3),
  ];

  test("that is kept loses its value and its fingerprint, and expires", async () => {
    const { values, entryIds } = await redact(records, "kept");
    expect(entryIds).toEqual(["kept"]);
    expect(values).toEqual({
      "signal/kept": REDACTED,
      "signal.body/1": { id: "kept", value: REDACTED },
      'signal.kept/"reply"/1': { seq: 1, at: 0 },
    });
  });

  test.each([
    ["later", ["signal/later"]],
    ["a", ["signal/taken"]],
    ["last", []],
  ])(
    "that was taken loses its fingerprint by name, or with a later result: %s changes %j",
    async (id, names) => {
      expect(await changedBy(records, id)).toEqual(names);
    },
  );

  test("may be held by any open call, until it has gone", async () => {
    const { touches, repeat } = await redact(records, "kept");
    const [calling, starting] = [among(call("z", "planned")), {}].map((state) => ({
      ...IDLE,
      operation: operation(state),
    }));
    expect([touches(calling), touches(starting), repeat.touches(calling)]).toEqual([true, false, false]);
  });
});

describe("a message that never became an entry", () => {
  const item = (entryId, words = "Secret") => ({
    entryId,
    message: prompt(entryId, 1, words).message,
    actor: "ada",
  });
  const drained = { steer: [item("steer"), item("other")], followUp: [item("followUp")] };
  const records = [
    ...[ended("plain"), ended("run", { drained }), queued(prompt("queued", 1))],
    ...[
      sent("1", "delayed", { delayed: true }),
      sent("2", "cancelled", { cancelled: true, fingerprint: "hash" }),
    ],
  ];

  test.each([
    ["steer", { ...drained, steer: [item("steer", REDACTED), item("other")] }],
    ["followUp", { ...drained, followUp: [item("followUp", REDACTED)] }],
  ])("goes from the result of the abort that drained it as a %s", async (id, left) => {
    const { values, touches } = await redact(records, id);
    expect(values).toEqual({ "result/run": stored("run", null, { drained: left }) });
    const after = (runId) => touches({ ...IDLE, lastResult: { runId } });
    const aborting = (control) => touches({ ...IDLE, operation: operation({ control }) });
    expect([after("run"), after("plain"), aborting({ ...ABORTING, drained }), aborting(ABORTING)]).toEqual([
      true,
      false,
      true,
      false,
    ]);
  });

  test("loses its fingerprint if it was cancelled", async () => {
    expect((await redact(records, "cancelled")).values).toEqual({
      "send/2": { entryId: "cancelled", cancelled: true, fingerprint: REDACTED },
    });
  });

  test.each(["queued", "delayed"])("is refused while it is %s", async (id) => {
    await expect(redact(records, id)).rejects.toEqual(
      new InvalidInput(
        `Message "${id}" is still queued. Take it back with cancelQueued, or wait for its run, and then redact it.`,
      ),
    );
  });

  test("is not found if it has left nothing behind", async () => {
    await expect(redact(records, "unknown")).rejects.toEqual(new EntryNotFound("unknown"));
  });
});
