interface CallDelta {
  index?: number;
  id?: string;
  function?: { name?: string };
}

const CALL_LINE = /^data:([^\r\n]*"tool_calls"\s*:\s*\[[^\r\n]*)/gm;

/**
 * pi-ai joins chat-completions tool calls that share an id or an index, and some servers repeat one or the other.
 * Returns a rewrite of one response's event lines that gives each call an id and an index of its own.
 */
export function separateCalls(): (lines: string) => string {
  const open = new Map<number, { sentId?: string; id?: string; index: number }>();
  const ids = new Set<string>();
  let count = 0;

  function renumber(delta: CallDelta): boolean {
    if (typeof delta?.index !== "number") return false;
    const sentId = delta.id || undefined;
    let call = open.get(delta.index);
    if (!call || (sentId && call.sentId && sentId !== call.sentId && delta.function?.name)) {
      call = { sentId, id: sentId, index: count++ };
      while (call.id && ids.has(call.id)) call.id += `_${call.index}`;
      if (call.id) ids.add(call.id);
      open.set(delta.index, call);
    }
    const id = sentId === call.sentId ? call.id : sentId;
    if (delta.index === call.index && id === sentId) return false;
    Object.assign(delta, { index: call.index, id });
    return true;
  }

  function rewrite(line: string, json: string): string {
    try {
      const chunk = JSON.parse(json);
      const deltas: CallDelta[] = chunk.choices[0].delta.tool_calls;
      return deltas.map(renumber).includes(true) ? `data: ${JSON.stringify(chunk)}` : line;
    } catch {
      // What is wrong with it is for the SDK to say.
      return line;
    }
  }

  return (lines) => (lines.includes('"tool_calls"') ? lines.replace(CALL_LINE, rewrite) : lines);
}
