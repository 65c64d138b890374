export { type CallInfo, editedApproval, hasUnsentAnswers } from "../chat/answers.ts";
export type { FollowedChat } from "./follow.ts";
export { isQueued, isUnsent, waitsOf } from "./marks.ts";
export type { KeelsonChatTransportOptions } from "./route.ts";
export { KeelsonChatTransport } from "./transport.ts";
