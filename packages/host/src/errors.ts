/** The session has no lane with this name. */
export class LaneNotFound extends Error {
  override readonly name = "LaneNotFound";
  constructor(sessionId: string, lane: string) {
    super(
      `Session ${JSON.stringify(sessionId)} has no lane ${JSON.stringify(lane)}. Check the name, or send it a message first.`,
    );
  }
}
