const TIME = "2025-03-01T10:00:00.000Z";
const text = (text) => [{ type: "text", text }];

export const message = (fields) => ({ type: "message", message: { timestamp: 1, ...fields } });
export const user = (content) => message({ role: "user", content });
export const result = (toolCallId, output) =>
  message({ role: "toolResult", toolCallId, toolName: "read", content: text(output), isError: false });

/** As in older files, its usage has no total. */
export const assistant = (answer, callIds = [], stopReason = callIds.length > 0 ? "toolUse" : "stop") =>
  message({
    role: "assistant",
    content: [
      ...text(answer),
      ...callIds.map((id) => ({ type: "toolCall", id, name: "read", arguments: {} })),
    ],
    api: "anthropic-messages",
    provider: "anthropic",
    model: "old-model",
    usage: { input: 10, output: 5, cacheRead: 0, cacheWrite: 0, cost: { total: 0.5 } },
    stopReason,
  });

/** A file's records. From version 2 on, record N has the id `rN`, and follows the one before unless it says otherwise. */
export function piRecords(version, records) {
  const header = { type: "session", id: "pi", timestamp: TIME, cwd: "/project" };
  const link = (index) => version > 1 && { id: `r${index + 1}`, parentId: index === 0 ? null : `r${index}` };
  return [
    { ...header, ...(version > 1 ? { version } : { provider: "anthropic", modelId: "old-model" }) },
    ...records.map((record, index) => ({ timestamp: TIME, ...link(index), ...record })),
  ];
}

export const toLines = (records) => records.map((record) => `${JSON.stringify(record)}\n`).join("");
export const piFile = (version, records) => toLines(piRecords(version, records));

/** A session with something of every kind. */
export const everything = (version) => [
  user("Forgotten"),
  assistant("Forgotten too"),
  user("Kept é\u2028"),
  { type: "model_change", provider: "openai", modelId: "other" },
  assistant("Reading", ["c1", "c2"]),
  result("c1", "One"),
  {
    type: "compaction",
    summary: "The story so far",
    tokensBefore: 900,
    ...(version === 1 ? { firstKeptEntryIndex: 3 } : { firstKeptEntryId: "r3" }),
  },
  assistant("Cut off", ["c3"], "aborted"),
  message({
    role: version < 3 ? "hookMessage" : "custom",
    customType: "hint",
    content: "Hint",
    display: true,
  }),
  message({ role: "bashExecution", command: "make", output: "Failed", exitCode: 2 }),
  message({ role: "bashExecution", command: "env", output: "SECRET", excludeFromContext: true }),
  { type: "custom_message", customType: "todo", content: text("To do"), display: false, details: { n: 1 } },
  { type: "custom", customType: "state", data: { hidden: "SECRET" } },
  { type: "thinking_level_change", thinkingLevel: "high" },
  { type: "active_tools_change", activeToolNames: ["read"] },
  { type: "session_info", name: "Old name" },
  { type: "from_the_future", payload: [1] },
  { type: "session_info", name: "New name" },
];
