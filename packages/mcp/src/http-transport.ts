import {
  isJSONRPCRequest,
  ProtocolErrorCode,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { outcomeUnknown } from "./failures.ts";

/** The SDK leaves a request open when its stream ends for good without an answer. This fails the request instead. */
export class HttpTransport extends StreamableHTTPClientTransport {
  override send(...[message, options]: Parameters<StreamableHTTPClientTransport["send"]>): Promise<void> {
    if (!isJSONRPCRequest(message) || options?.onRequestStreamEnd) return super.send(message, options);
    const error = { code: ProtocolErrorCode.InternalError, message: outcomeUnknown("its stream ended") };
    // A stream also ends after its answer, and the client ignores a second one.
    const onRequestStreamEnd = () => this.onmessage?.({ jsonrpc: "2.0", id: message.id, error });
    return super.send(message, { ...options, onRequestStreamEnd });
  }
}
