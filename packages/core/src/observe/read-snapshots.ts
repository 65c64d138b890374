import { BACKGROUND_CONTEXT, type Context, type Entry, type SessionReader } from "@keelson/session";
import { operationStatus, type Registry } from "../classify.ts";
import { hydrateLanes } from "../hydrate.ts";
import type { LaneConfiguration } from "../state/settings.ts";
import { type LaneSnapshot, laneSnapshot, operationProgress } from "./snapshot.ts";

const EVERYTHING: Registry = { hasModel: () => true, hasTool: () => true };

/**
 * The snapshot of every lane of a stored session, with no harness. Settings that a lane has not pinned are shown
 * as it last used them, as far as that is stored.
 * @param options.registry Decides what counts as `blocked`. If it is left out, nothing does.
 */
export async function readSnapshots(
  reader: SessionReader,
  { now, registry = EVERYTHING }: { readonly now: number; readonly registry?: Registry },
  context: Context = BACKGROUND_CONTEXT,
): Promise<LaneSnapshot[]> {
  return (await hydrateLanes(reader, context)).map((view) => {
    const { operation, pins, inbox } = view.state;
    const { model, thinkingLevel, activeToolNames } = {
      ...(operation?.state.capture ?? lastUsed(view.transcript)),
      ...pins,
    };
    const configuration = { model, thinkingLevel, activeToolNames };
    const progress =
      operation &&
      operationProgress(
        operation.state,
        operationStatus({ ...operation, configuration, inbox }, registry, now),
      );
    return laneSnapshot(view, configuration, progress);
  });
}

function lastUsed(transcript: readonly Entry[]): LaneConfiguration {
  const messages = transcript.flatMap((entry) => (entry.type === "message" ? entry.message : []));
  const last = messages.findLast((message) => message.role === "assistant");
  return {
    model: { provider: last?.provider ?? "", modelId: last?.model ?? "" },
    thinkingLevel: "off",
    activeToolNames: [],
  };
}
