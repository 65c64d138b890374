export {
  connectMcp,
  type McpOptions,
  type McpServer,
  type McpToolInfo,
  type McpToolPolicy,
} from "./connect.ts";
export { type McpTransport, McpUnavailable } from "./connection.ts";
