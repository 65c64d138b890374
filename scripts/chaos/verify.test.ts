import { expect, test } from "vitest";
import { findViolations } from "./verify.mjs";

const said = (role, text, more = {}) => ({ message: { role, content: [{ type: "text", text }], ...more } });

function soundRun() {
  const entries = [
    said("user", "a"),
    said("assistant", "", { stopReason: "toolUse" }),
    said("toolResult", "done", { toolName: "charge", isError: false }),
    said("assistant", "answer to a", { stopReason: "stop" }),
  ];
  const session = {
    sent: [{ text: "a", answer: { kind: "completed", runId: "r" } }],
    entries,
    runIds: ["r"],
  };
  const log = [
    { type: "charge", message: "a" },
    { type: "result", runId: "r" },
    { type: "result", runId: "r" },
  ];
  return { session, log };
}

test.each([
  ["nothing in a sound run", () => {}, undefined],
  ["a message answered twice", ({ session }) => session.entries.push(session.entries[3]), /expected/],
  ["a message without an answer", ({ session }) => session.entries.pop(), /expected/],
  ["a never tool that ran twice", ({ log }) => log.push(log[0]), /ran 2 times/],
  ["a result for a tool that did not run", ({ log }) => log.shift(), /never ran/],
  ["a missing onResult", ({ log }) => log.splice(1), /no onResult/],
  ["an onResult for a lost run", ({ log }) => log.push({ type: "result", runId: "x" }), /not stored/],
  ["a sender without its answer", ({ session }) => delete session.sent[0].answer, /sender got/],
])("the chaos run's check finds %s", (_, spoil, expected) => {
  const run = soundRun();
  spoil(run);
  const violations = findViolations(new Map([["s", run.session]]), run.log);
  expect(violations).toEqual(expected ? [expect.stringMatching(expected)] : []);
});
