// Servers that speak OpenAI's chat format each depart from it in some way. This puts their events right before the
// library reads them. Only the lines that may need it are parsed.
import type { AssistantMessage } from "@keelson/session";
import type { Seen } from "./seen.ts";

interface Delta {
  content?: string | Part[];
  reasoning_content?: string;
  tool_calls?: CallDelta[];
}

interface Part {
  text?: string;
  thinking?: string | Part[];
}

interface CallDelta {
  index?: number;
  id?: string;
  function?: { name?: string };
  extra_content?: { google?: { thought_signature?: string } };
}

const ODD_FIELD = /"(?:tool_calls|content)"\s*:\s*\[/;
const DATA_LINE = /^data:([^\r\n]*)/gm;
// Most of a call's events only add to its arguments.
const CALL_INDEX = /"tool_calls":\[\{"index":(\d+),"function":\{"arguments":"/;

/**
 * Returns a rewrite of one response's event lines.
 * @param readsParts Whether the library reads content that comes as an array of parts.
 */
export function chatRepair(seen: Seen, readsParts: boolean): (lines: string) => string {
  const open = new Map<number, { sentId?: string; id?: string; index: number }>();
  const ids = new Set<string>();
  let count = 0;
  let lastId = "";

  /** pi-ai joins calls that share an id or an index, and some servers repeat one or the other. */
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

  function noteSignature({ id, extra_content }: CallDelta): void {
    lastId = id || lastId;
    const signature = extra_content?.google?.thought_signature;
    if (signature) seen.signatures = (seen.signatures ?? new Map()).set(lastId, signature);
  }

  /** Mistral sends reasoning as parts of the content, where other servers send a string. */
  function flatten(delta: Delta): boolean {
    if (readsParts || !Array.isArray(delta.content)) return false;
    const reasoning = delta.content.map(({ thinking }) => textOf(thinking)).join("");
    delta.content = textOf(delta.content);
    if (reasoning) delta.reasoning_content = reasoning;
    return true;
  }

  function isPlain(json: string): boolean {
    if (!ODD_FIELD.test(json)) return true;
    const index = Number(CALL_INDEX.exec(json)?.[1]);
    // With a second call in it, the event has a second `function`.
    const single = json.indexOf('"function":') === json.lastIndexOf('"function":');
    return open.get(index)?.index === index && single && !/"(?:name|extra_content)":|"content":\[/.test(json);
  }

  function rewrite(line: string, json: string): string {
    if (isPlain(json)) return line;
    try {
      const chunk = JSON.parse(json);
      const delta: Delta = chunk.choices[0].delta;
      const changes = [flatten(delta), ...(delta.tool_calls ?? []).map(renumber)];
      delta.tool_calls?.forEach(noteSignature);
      return changes.includes(true) ? `data: ${JSON.stringify(chunk)}` : line;
    } catch {
      // What is wrong with it is for the SDK to say.
      return line;
    }
  }

  return (lines) => (ODD_FIELD.test(lines) ? lines.replace(DATA_LINE, rewrite) : lines);
}

function textOf(content: string | Part[] | undefined): string {
  return Array.isArray(content) ? content.map(({ text }) => text ?? "").join("") : (content ?? "");
}

/** The content, with the signatures that the library dropped from its calls. */
export function withSignatures(
  content: AssistantMessage["content"],
  seen: Seen,
): AssistantMessage["content"] {
  return content.map((block) => {
    const signature = block.type === "toolCall" && !block.thoughtSignature && seen.signatures?.get(block.id);
    return signature ? { ...block, thoughtSignature: signature } : block;
  });
}
