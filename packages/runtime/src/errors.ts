import type { MissingIdentityInfo } from "@keelson/core";
import { NEWER_MODELS } from "@keelson/core/internal";
import { type ApprovalDecision, errorMessage } from "@keelson/session";

const quote = JSON.stringify;

/** The lane has an open operation already. */
export class LaneBusy extends Error {
  override readonly name = "LaneBusy";
  /** The operation that is open. */
  readonly operationId: string;
  constructor(lane: string, operationId: string, advice = "Resume or abort it, or queue with send.") {
    super(`Lane ${quote(lane)} is busy with operation ${quote(operationId)}. ${advice}`);
    this.operationId = operationId;
  }
}

/** The lane is not idle at the entry that `ifTip` names. */
export class LaneMoved extends Error {
  override readonly name = "LaneMoved";
  constructor(lane: string) {
    super(`Lane ${quote(lane)} has changed since it was read. Load it anew, and then try again.`);
  }
}

/** The lane's model or tools are not registered in this process. */
export class MissingIdentities extends Error {
  override readonly name = "MissingIdentities";
  readonly missing: MissingIdentityInfo;
  constructor(lane: string, missing: MissingIdentityInfo) {
    const names = [
      ...(missing.model ? [`model ${missing.model}`] : []),
      ...missing.tools.map((name) => `tool ${name}`),
    ];
    super(
      `Lane ${quote(lane)} lacks ${names.join(", ")}. Register that, or change the lane with setModel or setActiveTools.${missing.model ? ` ${NEWER_MODELS}` : ""}`,
    );
    this.missing = missing;
  }
}

/** The operation id was used before, for another request. */
export class OperationConflict extends Error {
  override readonly name = "OperationConflict";
  constructor(operationId: string) {
    super(
      `Operation ${quote(operationId)} was accepted with another request. Repeat that request, or use a new id.`,
    );
  }
}

/** The id of a `send` was used before, for another message. */
export class SendConflict extends Error {
  override readonly name = "SendConflict";
  constructor(id: string) {
    super(`Message id ${quote(id)} was used for another message. Send this one under a new id.`);
  }
}

/** `continue` was told whose work it may go on with, and this is someone else's. */
export class ActorMismatch extends Error {
  override readonly name = "ActorMismatch";
  constructor(lane: string) {
    super(`The work on lane ${quote(lane)} is another actor's. Send a message of your own instead.`);
  }
}

/** The id does not name the lane's open operation. */
export class OperationMismatch extends Error {
  override readonly name = "OperationMismatch";
  constructor(lane: string, operationId: string) {
    super(
      `Operation ${quote(operationId)} is not open on lane ${quote(lane)}. If it has ended, getResult has its result.`,
    );
  }
}

/** `resume` found the lane idle. */
export class NothingToResume extends Error {
  override readonly name = "NothingToResume";
  constructor(lane: string) {
    super(`Lane ${quote(lane)} has no open operation. Start one with a prompt.`);
  }
}

/** `abort` found the lane idle. */
export class NothingToAbort extends Error {
  override readonly name = "NothingToAbort";
  constructor(lane: string) {
    super(`Lane ${quote(lane)} has no open operation, so there is nothing to abort.`);
  }
}

/** The run that was to be tried again has not failed, or is no longer the last of its lane. */
export class NothingToRetry extends Error {
  override readonly name = "NothingToRetry";
  constructor(lane: string, runId: string) {
    super(
      `Run ${quote(runId)} is not a failed run that lane ${quote(lane)} still stands at. To go on from where it stands, continue without failedRun.`,
    );
  }
}

/** The lane has no history that a summary could replace. */
export class NothingToCompact extends Error {
  override readonly name = "NothingToCompact";
  constructor(lane: string) {
    super(`Lane ${quote(lane)} has no messages since its last compaction. Compact it after it has some.`);
  }
}

/** No skill has this name. */
export class UnknownSkill extends Error {
  override readonly name = "UnknownSkill";
  constructor(name: string) {
    super(`There is no skill ${quote(name)}. Check the name, or add it to resources.skills.`);
  }
}

/** No prompt template has this name. */
export class UnknownTemplate extends Error {
  override readonly name = "UnknownTemplate";
  constructor(name: string) {
    super(
      `There is no prompt template ${quote(name)}. Check the name, or add it to resources.promptTemplates.`,
    );
  }
}

/** No call with this invocation id asked for approval, or its run was aborted. */
export class ApprovalNotFound extends Error {
  override readonly name = "ApprovalNotFound";
  constructor(invocationId: string) {
    super(`Call ${quote(invocationId)} is not waiting for approval. Take an id from a snapshot's approvals.`);
  }
}

/** The call was decided the other way or with other arguments, or its time ran out. */
export class ApprovalConflict extends Error {
  override readonly name = "ApprovalConflict";
  /** The decision that stands. */
  readonly approval: ApprovalDecision;
  constructor(invocationId: string, approval: ApprovalDecision) {
    const what =
      approval.decision === "expired"
        ? "has expired"
        : `was ${approval.decision} already${approval.args ? ", with edited arguments" : ""}`;
    super(`Call ${quote(invocationId)} ${what}. The first decision stands; ask the agent to try again.`);
    this.approval = approval;
  }
}

/** No call of an external tool has this invocation id. */
export class CallNotFound extends Error {
  override readonly name = "CallNotFound";
  constructor(invocationId: string) {
    super(
      `Call ${quote(invocationId)} is not waiting for a result. Take an id from a snapshot's external waits.`,
    );
  }
}

/** The call of an external tool has ended in another way. */
export class ResolveConflict extends Error {
  override readonly name = "ResolveConflict";
  constructor(invocationId: string) {
    super(
      `Call ${quote(invocationId)} has ended, and its first result stands. Send the agent a message instead.`,
    );
  }
}

/** The id of a signal was used before, for another one. */
export class SignalConflict extends Error {
  override readonly name = "SignalConflict";
  constructor(id: string) {
    super(`Signal id ${quote(id)} was used for another signal. Send this one under a new id.`);
  }
}

/** A listener, hook or tool made a call that would wait for the run that is waiting for it. */
export class WouldDeadlock extends Error {
  override readonly name = "WouldDeadlock";
  constructor(method: string, caller: string) {
    super(
      `${method} waits for a run, and that run waits for this ${caller}. Call it from a watch listener, or use a call that only commits: send, steer, requestAbort.`,
    );
  }
}

/** A hook's handler threw, gave an answer that is not valid, or was abandoned. What it guards was stopped. */
export class HookFailed extends Error {
  override readonly name = "HookFailed";
  readonly hook: string;
  constructor(hook: string, cause: unknown) {
    super(`The ${hook} hook failed: ${errorMessage(cause)}`, { cause });
    this.hook = hook;
  }
}

/** A sent message was taken back with `cancelQueued`, so it has no answer. */
export class SendCancelled extends Error {
  override readonly name = "SendCancelled";
  constructor(id: string) {
    super(`Message ${quote(id)} was cancelled before the model saw it. Send it again under a new id.`);
  }
}

/** A signal's reason when the run was aborted. */
export class RunAborted extends Error {
  override readonly name = "RunAborted";
  constructor() {
    super("The run was aborted.");
  }
}

/** A signal's reason when the tool ran past its `timeoutMs`. */
export class ToolTimeout extends Error {
  override readonly name = "ToolTimeout";
  constructor(toolName: string, timeoutMs: number) {
    super(`Tool ${toolName} timed out after ${timeoutMs} ms.`);
  }
}

/** A tool used its `call` after the call had its result. Nothing was stored. */
export class InvocationEnded extends Error {
  override readonly name = "InvocationEnded";
  constructor(toolName: string) {
    super(
      `This call to ${toolName} has ended. Finish its work before it returns, and stop when its signal fires.`,
    );
  }
}
