import { Readable } from "node:stream";
import { messageText, unwrap } from "keelson";
import { standIn } from "keelson/hosting";
import { expect, onTestFinished, test } from "vitest";
import { SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { useSamples } from "./sample.ts";

const copies = useSamples();

test.each(Object.keys(copies))(
  "what 0.1.0 stored in %s can be redacted, beside its open operations",
  async (backend) => {
    const repo = await openStore(backend, copies[backend]("0.1.0"));
    onTestFinished(() => repo.close());
    const stored = async () => JSON.stringify(await Readable.from(repo.export(SESSION_ID)).toArray());
    const harness = await standIn(await repo.open(SESSION_ID));
    const [prompt, answer] = await harness.findEntries({ order: "oldestFirst" });
    const texts = [/"First"/, /AAAA/];
    for (const text of texts) expect(await stored()).toMatch(text);

    for (const { id } of [prompt, answer]) expect(unwrap(await harness.redact(id)).summaries).toHaveLength(2);
    for (const text of texts) expect(await stored()).not.toMatch(text);
    expect(messageText((await harness.getResult("first")).finalMessage)).toBe("[redacted]");
  },
);
