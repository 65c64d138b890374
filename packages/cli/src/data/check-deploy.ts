import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { checkAgent, errorMessage, type Repo, SessionNotFound, type UnmetNeed } from "keelson";
import { viewSession } from "keelson/read";
import { loadAgent } from "../agent/load-agent.ts";
import { EXIT } from "../errors.ts";
import type { AgentFlags } from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { counted, withProgress } from "./progress.ts";

type Problem = { readonly session: string } & (
  | UnmetNeed
  | { readonly lane?: undefined; readonly reason: "unreadable"; readonly message: string }
);

interface Flags extends AgentFlags {
  readonly agent: string;
  readonly store: string;
  readonly session?: string | undefined;
  readonly prefix?: string;
  readonly json?: boolean;
}

/** Says which unfinished work an agent could not finish. It works beside a live host, and changes nothing. */
export async function checkDeploy(flags: Flags): Promise<void> {
  const agent = await loadAgent({ ...flags, sendsNothing: true });
  const { onOpen } = await import(pathToFileURL(resolve(flags.agent)).href);
  const options = { ...agent.options, onOpen };
  const problems: Problem[] = [];
  let sessions = 0;
  const checkAll = (repo: Repo) =>
    withProgress("Checking", async (report) => {
      const { session: only, prefix } = flags;
      for (const { id } of only === undefined ? await repo.list({ pending: true, prefix }) : [{ id: only }]) {
        try {
          for (const unmet of await viewSession(repo, id, (view) => checkAgent(view, options)))
            problems.push({ session: id, ...unmet });
        } catch (error) {
          if (error instanceof SessionNotFound && only !== undefined) throw error;
          // It was deleted after it was listed. Any other that cannot be read must neither pass nor hide the rest.
          if (error instanceof SessionNotFound) continue;
          problems.push({ session: id, reason: "unreadable", message: errorMessage(error) });
        }
        report(counted(++sessions, "session"));
      }
    });
  await withStore(flags.store, { create: false }, checkAll).finally(agent.close);

  if (problems.length > 0) process.exitCode = EXIT.failed;
  if (flags.json) return printJson({ sessions, problems });
  for (const { session, lane, message } of problems) {
    const where = lane === undefined ? "" : `, lane ${JSON.stringify(lane)}`;
    print(oneLine(`Session ${JSON.stringify(session)}${where}: ${message}`));
  }
  const verdict =
    problems.length === 0
      ? "no problems."
      : `${counted(problems.length, "problem")}. Keep what they need until that work has ended, or abort it.`;
  print(`Checked ${counted(sessions, "session")} with unfinished work against ${flags.agent}: ${verdict}`);
  if (!onOpen && sessions > 0)
    note(`If your host's onOpen sets tools or models, export onOpen from ${flags.agent} and check again.`);
}
