// Each name here is a promise. Adding one is a feature, and taking one away breaks users.
import { expect, test } from "vitest";

const EXPORTS = {
  keelson: `
    ActorMismatch AgentHarness ApprovalConflict ApprovalNotFound BACKGROUND_CONTEXT CallNotFound Closed CommitRefused EntryNotFound
    FormatTooNew HarnessFault HookFailed InvalidInput InvalidResource InvocationEnded LaneBusy LaneMoved LaneNotFound
    MAIN_LANE MigrationNeeded MissingIdentities NotErased NothingToAbort NothingToCompact NothingToResume NothingToRetry OperationConflict
    OperationMismatch ProviderUnavailable Repo ResolveConflict RunAborted SendCancelled SendConflict SessionExists SessionInUse SessionNotFound
    SessionReadOnly SessionSetAside SignalConflict StoreCorrupt StoreFailed StoreNotFound ToolTimeout UnknownSkill UnknownTemplate
    WouldDeadlock ZERO_USAGE addUsage applyEvent checkAgent checkSqliteFile completeUsage createHost defineTool
    entryIdTimestamp entryLabel err errorMessage findPiModel formatSkillList hasEnded jsonlRepo
    jsonlStore laneNeeds list loadPromptTemplates loadSkills localModel memoryRepo memoryStore
    messageText missingKey modelName newEntryId newId nextResumeIdentityRequirement ok operationStatus
    piModels quotaUsage readOperation readResult readSnapshots readUnfinishedLanes sessionName sqliteRepo sqliteStore subagent
    systemClock unwrap value withAbortSignal withTelemetryContext withoutAbortSignal write`,
  "keelson/testing": `
    CrashTestFailed brokenRule crashAtEveryCommit fakeClock replayRun scriptedModels`,
  "@keelson/server/chat": `
    KeelsonChatTransport editedApproval hasUnsentAnswers isQueued isUnsent waitsOf`,
  "@keelson/server/react": `
    useKeelsonChat`,
  "@keelson/core": `
    COMMAND_KINDS HarnessFault addresses applyEvent checkCommand hasEnded isUnknownOutcome laneNeeds modelName nextResumeIdentityRequirement operationStatus
    readOperation readResult readSnapshots readUnfinishedLanes`,
};

test.each(Object.keys(EXPORTS))("%s exports what it promises, and no more", async (specifier) => {
  expect(Object.keys(await import(specifier)).sort()).toEqual(EXPORTS[specifier].trim().split(/\s+/));
});
