import { test } from "vitest";
import { LIMITS, playSession, seeds } from "../../runtime/test/refusals/random-session.ts";
import { png } from "../mock/png.mjs";
import { connect, FORMATS, SOURCES } from "../mock/sources.mjs";
import { eachSource, serve } from "./support.ts";

eachSource((source) => {
  test.for(FORMATS)(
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
      // Each source and format plays sessions of its own.
      const first = (SOURCES.indexOf(source) * FORMATS.length + FORMATS.indexOf(format)) * 100_000;
      for (const seed of seeds(1))
        await playSession(first + seed, { connect: serveBoth, imageOf: (number) => png(number, 1) });
    },
  );
});
