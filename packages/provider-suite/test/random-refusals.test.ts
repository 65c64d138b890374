import { test } from "vitest";
import { LIMITS, playSession, seeds } from "../../runtime/test/refusals/random-session.ts";
import { png } from "../mock/png.mjs";
import { connect } from "../mock/sources.mjs";
import { eachSource, serve } from "./support.ts";

eachSource((source) => {
  test.for(["anthropic", "chat", "responses", "gemini"])(
    "after any history and under any restrictions, plain prompts complete in the %s format",
    { timeout: 3_600_000 },
    async (format) => {
      async function serveBoth(judge, reply) {
        const rule = (request) => {
          const status = judge(request);
          return status && { status };
        };
        const { url } = await serve(reply, { rules: [rule], mute: true });
        const described = (id) => ({ url, format, id, ...LIMITS });
        return connect(source, described("first"), described("second"));
      }
      for (const seed of seeds(2))
        await playSession(seed, { connect: serveBoth, imageOf: (number) => png(number, 1) });
    },
  );
});
