// Judges the job by the files that it left, and by nothing that Keelson says.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** The job's input. */
export const ORDERS = `order,item,dollars,state
A-101,teapot,34,damaged
A-102,kettle,59,delivered
A-103,vase,120,damaged
A-104,lamp,75,damaged
A-105,rug,210,delivered
A-106,mirror,88,damaged
`;

/** Compares each file with what exactly one of each effect leaves. */
export function audit(directory) {
  const check = (file, claim, expected) => {
    const path = join(directory, file);
    const found = existsSync(path) ? readFileSync(path, "utf8") : "";
    return { file, claim, found, passed: found === expected };
  };
  return [
    check("payments.log", "each refund was paid once", "A-101 $34\nA-103 $120\nA-104 $75\nA-106 $88\n"),
    check("pickups.log", "the courier was booked once", "A-101 A-103 A-104 A-106\n"),
    check(
      "report.md",
      "the report is right",
      "# Refunds\n\nOrders: A-101, A-103, A-104, A-106\nTotal: $317\nPickup: booked\n",
    ),
  ];
}
