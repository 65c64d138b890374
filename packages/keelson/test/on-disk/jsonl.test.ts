import { rerunOn } from "./rerun.ts";

rerunOn("jsonl");
