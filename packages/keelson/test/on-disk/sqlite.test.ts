import { rerunOn } from "./rerun.ts";

rerunOn("sqlite");
