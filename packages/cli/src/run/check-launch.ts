import { type LaneSnapshot, MAIN_LANE } from "keelson";
import { commandLine, type SessionRef } from "../command-line.ts";
import { CommandError } from "../errors.ts";
import type { AgentFlags } from "../options.ts";
import { changedAgent } from "./continuity.ts";
import { type LaunchRecord, omittedFlags, resumeAdvice } from "./launch-record.ts";

/** The command that puts an agent on a session. */
export type Purpose = "run" | "chat" | "resume" | "continue" | "compact";

/**
 * @param queued The idle lanes that have been sent a message.
 * @throws CommandError if the session is in no state for the command, or the flags lack what its work needs.
 */
export function checkLaunch(
  purpose: Purpose,
  flags: AgentFlags & SessionRef & { readonly force?: boolean },
  lanes: readonly LaneSnapshot[],
  record: LaunchRecord | undefined,
  queued: readonly string[],
): void {
  const { store, session } = flags;
  const open = lanes.some(({ lane, operation }) => operation && (purpose === "resume" || lane === MAIN_LANE));
  if (purpose === "resume" && !open && queued.length === 0 && !lanes.some(({ timers }) => timers)) {
    throw new CommandError(`Session "${session}" has no unfinished run. Start one with run or chat.`);
  }
  if (purpose !== "resume" && purpose !== "chat" && open) {
    const abort = commandLine(["abort"], { store, session });
    const resume = resumeAdvice(flags, record);
    throw new CommandError(`Session "${session}" has an unfinished run. To drop it: ${abort} ; ${resume}`);
  }
  if (purpose !== "resume" && purpose !== "chat" && queued.includes(MAIN_LANE)) {
    const resume = resumeAdvice(flags, record);
    throw new CommandError(`Session "${session}" has a queued message, which comes first. ${resume}`);
  }
  // The same name without its server is a provider's model, and the conversation would be sent there.
  const sameName = !flags.model || flags.model === record?.model;
  if (record?.baseUrl && !flags.baseUrl && sameName && !flags.force) {
    throw new CommandError(
      `Session "${session}" last ran with --base-url, which is not stored. Pass it again, or pass --force to go on without.`,
    );
  }
  const lost = omittedFlags(record, flags).filter((flag) => /^--(?:agent|mcp)/.test(flag));
  // A summary needs only a model.
  const running = open ? lanes.some(({ operation }) => operation?.kind === "run") : purpose === "resume";
  const hasChildren =
    purpose !== "compact" && lanes.some(({ lane, background }) => background && lane === MAIN_LANE);
  if ((running || hasChildren) && lost.length > 0 && !flags.force)
    throw changedAgent(lost.join(" and "), "Pass that again");
}
