import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { tempDir } from "../../keelson/test/support.ts";
import { startProvider } from "../../provider-suite/mock/provider.mjs";

const EXAMPLE = join(import.meta.dirname, "../../../docs/examples/ai-sdk-agent.ts");

test.skipIf(OLD_NODE)(
  "the example is killed in mid-tool and in mid-answer, falls back, and finishes",
  async () => {
    const replies = [
      { thinking: "First the order.", toolCalls: [{ name: "findOrder", arguments: { order: "7" } }] },
      { thinking: "It is lost.", toolCalls: [{ name: "refund", arguments: { order: "7", cents: 1500 } }] },
      { text: ["I began a refund, ", new Promise(() => {})] },
      { status: 529, message: "Overloaded" },
    ];
    const anthropic = await startProvider((_, index) => replies[index]);
    const openai = await startProvider(() => "Please check that the refund arrives.");
    onTestFinished(() => Promise.all([anthropic.close(), openai.close()]));
    const env = {
      ANTHROPIC_BASE_URL: `${anthropic.url}/v1`,
      ANTHROPIC_API_KEY: "made-up",
      OPENAI_BASE_URL: `${openai.url}/v1`,
      OPENAI_API_KEY: "made-up",
    };
    const store = tempDir();

    /** Runs the example to its end, or kills it when it prints `cue`. */
    async function run(cue) {
      const child = spawn(process.execPath, [EXAMPLE, store], { env });
      onTestFinished(() => void child.kill("SIGKILL"));
      const printed = { stdout: "", stderr: "" };
      for (const name of ["stdout", "stderr"]) {
        child[name].on("data", (chunk) => {
          printed[name] += chunk;
          if (cue && printed[name].includes(cue)) child.kill("SIGKILL");
        });
      }
      const [code, signal] = await once(child, "close");
      expect(signal ?? code, printed.stderr).toBe(cue ? "SIGKILL" : 0);
      return printed.stdout;
    }

    expect(await run("Refunding")).toBe("Refunding 1500 cents for order 7 (goodwill).\n");
    expect(await run("I began a refund")).toBe("");
    expect(await run()).toBe("gpt-5.4: Please check that the refund arrives.\n");

    // Each provider checks the signatures that it is sent, and refuses any that it did not make.
    expect([...anthropic.requests, ...openai.requests].map(({ refused }) => refused)).toEqual(
      Array(5).fill(undefined),
    );
    const [, , cutShort, afterKill] = anthropic.requests;
    expect(afterKill.messages).toEqual(cutShort.messages);
    expect(afterKill.messages.flatMap(({ thinking }) => thinking)).toHaveLength(2);
    expect(openai.requests[0].messages).toMatchObject([
      { role: "user", text: "Order 7 never came." },
      { role: "assistant", thinking: [], toolCalls: [{ name: "findOrder" }] },
      { role: "tool", text: '{"order":"7","cents":1500,"state":"lost in the post"}' },
      { role: "assistant", thinking: [], toolCalls: [{ name: "refund" }] },
      { role: "tool", text: expect.stringMatching(/unknown/) },
    ]);
  },
);
