import { serve } from "@keelson/server";
import { sqliteRepo } from "keelson";

const { url } = await serve({ repo: await sqliteRepo(process.argv[2]), token: "t" });
console.log(url);
