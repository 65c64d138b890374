import { createRequire } from "node:module";
import { Command } from "commander";
import { addAbort } from "./commands/abort.ts";
import { addAnswers } from "./commands/answer.ts";
import { addChat } from "./commands/chat.ts";
import { addHistoryCommands } from "./commands/history.ts";
import { addLs } from "./commands/ls.ts";
import { addPrune } from "./commands/prune.ts";
import { addRedact } from "./commands/redact.ts";
import { addReplay } from "./commands/replay.ts";
import { addResume } from "./commands/resume.ts";
import { addRetry } from "./commands/retry.ts";
import { addRun } from "./commands/run.ts";
import { addRuns } from "./commands/runs.ts";
import { addSchedules } from "./commands/schedule.ts";
import { addSending } from "./commands/send.ts";
import { addServe } from "./commands/serve.ts";
import { addShow } from "./commands/show.ts";
import { addSignal } from "./commands/signal.ts";
import { addSpend } from "./commands/spend.ts";
import { addWorker } from "./commands/worker.ts";
import { addDataCommands } from "./data/commands.ts";
import { hidePassword, safeText } from "./text.ts";

/** An option that is unknown here may belong to an `--mcp` command that lacks its quotes, and hold its key. */
const hideValue = (text: string) => text.replace(/(unknown option '[^=]*=).*'/s, "$1…'");

/** The `keelson` command. Each action resolves when its work is over, and the process then exits. */
export function createProgram(): Command {
  const { version } = createRequire(import.meta.url)("../package.json") as { version: string };
  const program = new Command("keelson")
    .description("Run LLM agents that survive a crash, and look into their sessions.")
    .version(version)
    .exitOverride()
    .configureOutput({
      outputError: (text, write) =>
        write(safeText(hideValue(hidePassword(text)).replace(/^error:/, "keelson:"))),
    });

  // Commands, in the order that the help lists them.
  addRun(program);
  addResume(program);
  addChat(program);
  addLs(program);
  addShow(program);
  addRuns(program);
  addSpend(program);
  addAnswers(program);
  addSignal(program);
  addSending(program);
  addSchedules(program);
  addAbort(program);
  addHistoryCommands(program);
  addReplay(program);
  addRedact(program);
  addRetry(program);
  addPrune(program);
  addDataCommands(program);
  addServe(program);
  addWorker(program);
  return program;
}
