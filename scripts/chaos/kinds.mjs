/**
 * The kinds of message in the chaos run. Each calls a `never` tool and a `safe` one, and some a `tool` that waits for
 * up to `ms`. A message's last word is its kind, and traffic.mjs has what its sender does next.
 */
export const KINDS = {
  plain: {},
  approved: { isGated: true },
  denied: { isGated: true },
  sleeping: { tool: "nap", ms: 2000 },
  early: { tool: "listen" },
  awaited: { tool: "listen" },
  timely: { tool: "listen", ms: 20_000 },
  racing: { tool: "listen", ms: 1500 },
  late: { tool: "listen", ms: 1000 },
  resolved: { tool: "ask" },
  expired: { tool: "askBriefly", ms: 1500 },
};

export const kindOf = (message) => message.split(" ").at(-1);
