import { piModels } from "@keelson/pi-ai";
import { replayRun as replay } from "@keelson/runtime/testing";

/**
 * Plays a stored run again in memory, and reports where it first differs. No tool runs unless `runTools` names it, no
 * model is asked unless `live` is set, and the session is left as it is.
 *
 * @example
 * const report = await replayRun({ session, runId, agent });
 * if (report.difference) throw new Error(report.summary);
 * @throws InvalidInput if an option is wrong, or the session has no such run that has ended.
 */
export const replayRun: typeof replay = (options, context) => {
  const needsPort = options?.live && options.agent && !options.agent.models;
  return replay(
    needsPort ? { ...options, agent: { ...options.agent, models: piModels() } } : options,
    context,
  );
};
