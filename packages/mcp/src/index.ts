export {
  connectMcp,
  type McpOptions,
  type McpServer,
  type McpToolInfo,
  type McpToolPolicy,
} from "./connect.ts";
export { McpUnavailable } from "./failures.ts";
export type { McpTransport } from "./transport-options.ts";
