// What the model is told of a call that gave no result. It will decide from this whether to call again, so each text
// says whether the tool ran, and says that it did not only where the server or the network has shown that.
import {
  InsufficientScopeError,
  MissingRequiredClientCapabilityError,
  ProtocolError,
  ProtocolErrorCode,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  UrlElicitationRequiredError,
} from "@modelcontextprotocol/client";
import { Closed, errorMessage } from "keelson";

/** An MCP server could not be started or reached. */
export class McpUnavailable extends Error {
  override readonly name = "McpUnavailable";
}

/** The call's `Mcp-Param` headers are not those that the tool's definition asks for. */
export const HEADER_MISMATCH = -32020;
/** How the official servers say that a tool has run, and that they have thrown its result away. */
export const RESULT_REFUSED = /^(?:MCP error -?\d+: )?(?:Output validation error|Invalid tools\/call result)/;

const REQUEST_REFUSED: readonly number[] = [
  ProtocolErrorCode.ParseError,
  ProtocolErrorCode.InvalidRequest,
  ProtocolErrorCode.MethodNotFound,
  ProtocolErrorCode.InvalidParams,
  ProtocolErrorCode.UnsupportedProtocolVersion,
  HEADER_MISMATCH,
];
const NEVER_CONNECTED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];
const UNKNOWN = "The outcome of this call is unknown";

/** @param hasStarted The server has shown that it works on the call, so a later refusal is not of the call itself. */
export function explain(error: unknown, hasStarted: boolean, describe: (error: unknown) => string): string {
  const text = describe(error);
  if (text.startsWith(UNKNOWN)) return text;
  if (error instanceof UrlElicitationRequiredError) {
    const pages = error.elicitations.map(({ message, url }) => `${message} ${url}`).join("; ");
    return unfinished(`a person must first visit a page (${describe(pages)})`);
  }
  if (
    error instanceof MissingRequiredClientCapabilityError ||
    hasCode(error, SdkErrorCode.CapabilityNotSupported)
  )
    return needsInput(text);
  if (hasCode(error, SdkErrorCode.InvalidResult) || RESULT_REFUSED.test(errorMessage(error)))
    return resultLost(text);
  if (!hasStarted && wasNotTaken(error)) {
    const status =
      error instanceof SdkHttpError ? `The MCP server answered HTTP ${error.status}.` : undefined;
    return ["The tool did not run.", status, credentialsAdvice(error), text].filter(Boolean).join(" ");
  }
  return error instanceof ProtocolError ? serverFailed(text) : outcomeUnknown(text);
}

/** Of a call that may have run. */
export function outcomeUnknown(why: string): string {
  return `${UNKNOWN}: the MCP server did not answer (${why}).`;
}

export function serverFailed(why: string): string {
  return `${UNKNOWN}: the MCP server failed while it had the call (${why}).`;
}

export function resultLost(why: string): string {
  return `The tool did run, but its result is lost (${why}). Do not repeat the call to get it.`;
}

export function needsInput(what: string): string {
  return unfinished(`it asked for input that this application cannot give (${what})`);
}

export function unfinished(why: string): string {
  return `The tool did not finish: ${why}. What it had done by then may have taken effect.`;
}

/** The next step, if the server turned down who is asking. */
export function credentialsAdvice(error: unknown): string | undefined {
  const isDenied =
    error instanceof InsufficientScopeError ||
    (error instanceof SdkHttpError && [401, 403].includes(error.status));
  return isDenied ? "The application must connect with `headers` whose credentials allow this." : undefined;
}

/** Whether the server no longer knows the session that a request named. Many answer 400 for that, and not 404. */
export function hasLapsed(error: unknown): boolean {
  if (!(error instanceof SdkHttpError)) return false;
  return error.status === 404 || (error.status === 400 && /session|initiali[sz]ed/i.test(error.message));
}

function wasNotTaken(error: unknown): boolean {
  if (error instanceof ProtocolError) return REQUEST_REFUSED.includes(error.code);
  // A gateway sends 408 or 499 when it has given up on a server that is at work.
  if (error instanceof SdkHttpError) return error.status >= 400 && error.status < 499 && error.status !== 408;
  if ([McpUnavailable, Closed, InsufficientScopeError].some((kind) => error instanceof kind)) return true;
  return error instanceof Error && NEVER_CONNECTED.includes(Object(error.cause).code);
}

function hasCode(error: unknown, code: SdkErrorCode): boolean {
  return error instanceof SdkError && error.code === code;
}
