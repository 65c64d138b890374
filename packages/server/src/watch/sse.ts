const encoder = new TextEncoder();

/** How often an idle stream says something, so that proxies keep it open and clients know that it lives. */
export const HEARTBEAT_MS = 15_000;

/** A comment, which clients skip. */
export const HEARTBEAT: Uint8Array = encoder.encode(":\n\n");

/** One server-sent event. JSON has no raw line break, so no text can end it early. */
export function sseMessage(data: unknown, name?: string): string {
  return `${name ? `event: ${name}\n` : ""}data: ${JSON.stringify(data)}\n\n`;
}

/** Server-sent events as bytes. */
export function encodeEvents(messages: string): Uint8Array {
  return encoder.encode(messages);
}

/** Streams `chunks` no faster than the client reads them, and calls `release` when either side is done. */
export function sseResponse(
  request: Request,
  chunks: AsyncIterator<Uint8Array>,
  release: () => void,
  moreHeaders: Readonly<Record<string, string>> = {},
): Response {
  const headers = {
    "content-type": "text/event-stream",
    // These keep compressors and nginx from holding events back.
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
    ...moreHeaders,
  };
  if (request.method === "HEAD") {
    release();
    return new Response(null, { headers });
  }
  const source: ConstructorParameters<typeof ReadableStream<Uint8Array>>[0] = {
    async pull(controller) {
      const { done, value } = await chunks.next();
      if (!done) return controller.enqueue(value);
      release();
      controller.close();
    },
    cancel: release,
  };
  return new Response(new ReadableStream(source, { highWaterMark: 0 }), { headers });
}
