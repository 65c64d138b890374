import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { messageText } from "keelson";
import { expect, onTestFinished, vi } from "vitest";
import { workRows } from "../../../session/test/work-rows.ts";
import { tempDir } from "../support.ts";

/** Takes a background subagent from its start to its parent's answer, with a kill at each stage. */
export async function killAroundReport(backend, location, repo) {
  onTestFinished(() => repo.close());
  const ledger = join(tempDir(), "ledger");
  function start(dieAt, command) {
    const settings = JSON.stringify({ backend, location, ledger, dieAt, command });
    const child = fork(join(import.meta.dirname, "worker.mjs"), [settings], { execArgv: [] });
    onTestFinished(() => void child.kill("SIGKILL"));
    return child;
  }
  const dieAt = async (place, command) =>
    expect(await once(start(place, command), "close"), place).toEqual([null, "SIGKILL"]);

  await dieAt("Started.", { kind: "send", message: "Go", id: "go" });
  await dieAt("checking", { kind: "signal", name: "news", value: "PIN 1234", id: "news" });
  await dieAt("reported");
  await dieAt("woken");
  start();
  await vi.waitFor(async () => expect(await workRows(repo)).toEqual([]), { timeout: 45_000, interval: 20 });

  const results = [...new Set(readFileSync(ledger, "utf8").trim().split("\n"))];
  expect(results).toEqual([expect.stringMatching(/^main Started/), expect.stringMatching(/^main Heard/)]);
  const reports = [];
  for await (const record of repo.export("s")) {
    const { message } = record.entry ?? record;
    if (message?.subagent) reports.push(messageText(message));
  }
  expect(reports).toEqual([expect.stringContaining("\n\nPIN ****\n")]);
}
