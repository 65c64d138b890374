import { BACKGROUND_CONTEXT, type Context, type Entry, type SessionReader } from "@keelson/session";
import { operationStatus, type Registry } from "../classify.ts";
import { hydrateLanes } from "../hydrate.ts";
import type { LaneConfiguration } from "../state/settings.ts";
import { type OperationProgress, operationProgress } from "./progress.ts";
import { type LaneSnapshot, type LaneView, laneSnapshot } from "./snapshot.ts";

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
  const views = await hydrateLanes(reader, context);
  const children = (invocationId: string) =>
    views
      .filter(({ state }) => state.operation?.meta.parent?.invocationId === invocationId)
      .flatMap((child) => progressOf(child) ?? []);
  const progressOf = (view: LaneView): OperationProgress | null => {
    const { operation, inbox } = view.state;
    if (!operation) return null;
    const status = operationStatus(
      { ...operation, configuration: configurationOf(view), inbox },
      registry,
      now,
    );
    return operationProgress(operation.state, status, { now, children });
  };
  return views.map((view) => laneSnapshot(view, configurationOf(view), progressOf(view)));
}

function configurationOf({ state, transcript }: LaneView): LaneConfiguration {
  const { model, thinkingLevel, activeToolNames } = {
    ...(state.operation?.state.capture ?? lastUsed(transcript)),
    ...state.pins,
  };
  return { model, thinkingLevel, activeToolNames };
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
