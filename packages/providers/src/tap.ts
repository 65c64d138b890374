// A response's body on its way to the library. This runs for every chunk of every answer, and a slow stream has a chunk
// for each delta, so the usual chunk, which is whole lines that need no repair, is neither copied nor queued again.

/** Both of pi-ai's readers go through all the rest of a chunk for each event in it, so a burst is handed on in pieces. */
const PIECE_BYTES = 2048;

const [LF, CR] = [10, 13];
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** What is told of a body as it is read. */
export interface Tap {
  /** Only the library knows which bytes make a frame. Any at all show that the provider is there. */
  readonly onBytes?: () => void;
  readonly onError: (error: unknown) => void;
  /** Is shown whole lines, so that no field is split between two looks, and returns those to pass on. */
  readonly inspect?: (lines: string) => string;
}

/** A body with what `tap` makes of the bytes of this one. */
export function tapped(body: ReadableStream<Uint8Array>, tap: Tap): ReadableStream<Uint8Array> {
  const source = body.getReader();
  const chunks = readChunks(source, tap);
  const stream = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const { done, value } = await chunks.next();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: (reason) => source.cancel(reason),
    },
    { highWaterMark: 0 },
  );
  // A web stream costs more for each chunk than all that is done here. So a reader or a loop only locks this one, and
  // takes the chunks from behind it. Pipes and clones go through it.
  const lock = stream.getReader.bind(stream);
  return Object.assign(stream, {
    getReader: (options?: object) =>
      Object.defineProperties(lock(options), {
        read: { value: () => chunks.next() },
        closed: { value: source.closed },
      }),
    [Symbol.asyncIterator]() {
      lock();
      return chunks;
    },
  });
}

async function* readChunks(
  source: ReadableStreamDefaultReader<Uint8Array>,
  { onBytes, onError, inspect }: Tap,
): AsyncGenerator<Uint8Array, undefined> {
  /** The start of a line whose end has not come. */
  let held: Uint8Array[] = [];
  try {
    for (;;) {
      let chunk: Uint8Array | undefined;
      try {
        chunk = (await source.read()).value;
      } catch (error) {
        onError(error);
        throw error;
      }
      if (!chunk) break;
      onBytes?.();
      if (!inspect) {
        yield chunk;
        continue;
      }
      const end = endOfLines(chunk);
      let lines = end === chunk.length ? chunk : chunk.subarray(0, end);
      if (end > 0 && held.length > 0) {
        lines = Buffer.concat([...held, lines]);
        held = [];
      }
      if (end < chunk.length) held.push(chunk.subarray(end));
      if (end === 0) continue;
      for (lines = inspected(lines, inspect); lines.length > PIECE_BYTES; ) {
        const cut = lines.indexOf(LF, PIECE_BYTES) + 1;
        if (cut === 0 || cut === lines.length) break;
        yield lines.subarray(0, cut);
        lines = lines.subarray(cut);
      }
      yield lines;
    }
    if (inspect && held.length > 0) yield inspected(Buffer.concat(held), inspect);
  } finally {
    // A loop that leaves early lets go of the connection.
    source.cancel().catch(() => {});
  }
}

/** Where the last whole line ends. A last CR waits for its LF, since pi-ai would take the two for two line ends. */
function endOfLines(chunk: Uint8Array): number {
  let end = chunk.length;
  while (end > 0 && chunk[end - 1] !== LF && (chunk[end - 1] !== CR || end === chunk.length)) end--;
  return end;
}

function inspected(bytes: Uint8Array, inspect: (lines: string) => string): Uint8Array {
  const text = decoder.decode(bytes);
  const repaired = inspect(text);
  return repaired === text ? bytes : Buffer.from(repaired);
}
