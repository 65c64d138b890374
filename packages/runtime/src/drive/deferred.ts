import { abandonDeferred, intendPoll, type OperationState } from "@keelson/core/internal";
import type { Drive, PortCall } from "./drive.ts";
import { requestOptions } from "./request.ts";
import type { Preparation, Step } from "./step.ts";

type Deferred = OperationState<"deferred.suspended" | "deferred.effect_pending">;

/** One poll of a deferred response. */
export function* preparePoll(drive: Drive, { handle, capture }: Deferred): Preparation<Step> {
  const { lane, shared } = drive;
  const { models } = shared.config;
  const model = shared.findModel(handle);
  const poll = models.poll?.bind(models);
  if (!model || !poll) return { name: "abandon", plan: abandonDeferred };
  const options = yield* requestOptions(drive, model, "poll", capture.streamOptions);
  const asked = { model, toolNames: capture.activeToolNames.filter((name) => lane.agent?.tools.has(name)) };
  const call: PortCall = (signal, onFrame, context) =>
    poll({ model, handle, options, signal }, onFrame, context);
  return {
    name: "poll",
    intends: true,
    plan(tx) {
      const intent = intendPoll(tx, model);
      tx.onCommit(() => {
        drive.request = { purpose: "poll", intent, asked, options, call };
      });
    },
  };
}

/** Tells the provider that the response is not wanted. It is best effort: an abort cannot wait on a provider. */
export async function cancelDeferred(
  drive: Drive,
  { handle, capture }: Pick<Deferred, "handle" | "capture">,
): Promise<void> {
  const { shared, effects } = drive;
  const { models, streamOptions } = shared.config;
  const model = shared.findModel(handle);
  if (!model || !models.cancel) return;
  const controller = new AbortController();
  const options = { ...capture.streamOptions, headers: streamOptions.headers };
  await new Promise<void>((resolve) => {
    effects.setTimer(resolve, drive.operation.meta.settings.limits.abortGraceMs);
    shared.session.closing.addEventListener("abort", () => resolve(), { signal: controller.signal });
    // It has a grace of its own, since a poll that ignored its signal has used up the abort's.
    const cancel = async () =>
      models.cancel?.({ model, handle, options, signal: controller.signal }, drive.span.context);
    cancel().then(resolve, () => resolve());
  });
  controller.abort();
}
