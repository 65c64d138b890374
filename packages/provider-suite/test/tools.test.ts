import { describe, expect, test } from "vitest";
import { FORMATS } from "../mock/sources.mjs";
import { agent, eachSource, refusals, tool } from "./support.ts";

const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const string = { type: "string" };
const UNION = [
  object({ kind: { const: "refund" }, order: string }),
  object({ kind: { const: "note" }, words: string }),
];
const SLIPS = object({ labels: { type: "array", items: string }, count: { type: "integer" } });

eachSource((source) =>
  describe.each(FORMATS)("%s", (format) => {
    async function call(parameters, args) {
      const { tools, ran } = tool("act", undefined, parameters);
      const { ask, requests } = await agent(
        source,
        format,
        [{ toolCalls: [{ name: "act", arguments: args }] }, "Fine"],
        { tools },
      );
      expect(await ask("Act")).toBe("Fine");
      expect(refusals(requests)).toEqual([]);
      return { ran, shown: requests[0].tools[0].parameters };
    }

    test.each([
      ["a discriminated union", { oneOf: UNION }, { kind: "note", words: "Hi" }, ["kind", "order", "words"]],
      [
        "an intersection",
        { allOf: [object({ a: string }), object({ b: string })] },
        { a: "1", b: "2" },
        ["a", "b"],
      ],
      ["a reference", { $ref: "#/$defs/Args", $defs: { Args: object({ a: string }) } }, { a: "1" }, ["a"]],
      ["an empty schema", {}, {}, []],
      ["a bare object", { type: "object" }, {}, []],
      ["a list of anything", object({ list: { type: "array" } }), { list: [1] }, ["list"]],
      [
        "a pattern with a needless escape",
        object({ code: { ...string, pattern: "^[A-Z]{2}\\-\\d+$" } }),
        { code: "AB-12" },
        ["code"],
      ],
    ])("the model sees the fields of %s, and the call runs", async (_, parameters, args, fields) => {
      const { ran, shown } = await call(parameters, args);
      expect([Object.keys(shown?.properties ?? {}), ran]).toEqual([fields, [args]]);
    });

    test("a recursive schema keeps what it refers to", async () => {
      const node = { $ref: "#/$defs/Node" };
      const $defs = { Node: object({ children: { type: "array", items: node } }) };
      const args = { root: { children: [{ children: [] }] } };
      const { ran, shown } = await call({ ...object({ root: node }), $defs }, args);
      expect(ran).toEqual([args]);
      const name = shown.properties.root.properties.children.items.$ref.replace("#/$defs/", "");
      expect(shown.$defs[name]).toEqual(shown.properties.root);
    });

    // Gemini's arguments are an object on the wire.
    if (format !== "gemini")
      test("arguments that are encoded twice run, unless they are cut", async () => {
        const args = { labels: ["a"], count: 2 };
        expect((await call(SLIPS, JSON.stringify(JSON.stringify(args)))).ran).toEqual([args]);
        expect((await call(SLIPS, JSON.stringify(JSON.stringify(args).slice(0, -1)))).ran).toEqual([]);
      });

    test("a slip with one reading runs, and null is not zero", async () => {
      expect((await call(SLIPS, { labels: '["a","b"]', count: "2" })).ran).toEqual([
        { labels: ["a", "b"], count: 2 },
      ]);
      expect((await call(SLIPS, { labels: [], count: null })).ran).toEqual([]);
    });

    test("a run fails after five turns of refused calls", async () => {
      const reply = { toolCalls: [{ name: "act", arguments: { count: "many" } }] };
      const { run, requests } = await agent(source, format, [reply], {
        tools: tool("act", undefined, SLIPS).tools,
      });
      expect([(await run("Act")).kind, requests.length]).toEqual(["failed", 5]);
    });

    test("typed output is read after reasoning in tags", async () => {
      const { run, requests } = await agent(source, format, [
        '<think>Not {"team": "x"}.</think>\n{"team": "billing"}',
      ]);
      const { output } = await run({ prompt: "Triage", output: object({ team: string }) });
      expect([output, requests.length]).toEqual([{ team: "billing" }, 1]);
    });
  }),
);
