// What the scripted model says. Like a real one it keeps no state, and answers from the request alone.

/** The next reply. The stream waits for `midAnswer` in the middle of the plan. */
export function nextReply({ messages }, midAnswer) {
  const calls = messages.flatMap((message) => message.toolCalls ?? []);
  const resultOf = (name, path) => {
    const call = calls.findLast((call) => call.name === name && call.arguments.path === path);
    return call && messages.find((message) => message.toolCallId === call.id).text;
  };

  const table = resultOf("read_file", "orders.csv");
  if (table === undefined) return say("I'll start with the orders.", { read_file: { path: "orders.csv" } });

  const refunds = table
    .split("\n")
    .map((row) => row.split(","))
    .filter(([, , , state]) => state === "damaged")
    .map(([order, , dollars]) => ({ order, dollars: Number(dollars) }));
  const orders = refunds.map(({ order }) => order);
  const total = refunds.reduce((sum, { dollars }) => sum + dollars, 0);
  const booking = resultOf("book_pickup");

  if (booking === undefined) {
    const plan = [
      `${orders.length} orders arrived damaged. I'll pay them`,
      midAnswer,
      " back and book a pickup.",
    ];
    return say(plan, { pay_refunds: { refunds }, book_pickup: { orders } });
  }
  const pickups = resultOf("read_file", "pickups.log");
  if (booking !== "Booked" && pickups === undefined) {
    return say("The booking may have gone through. I'll check first.", {
      read_file: { path: "pickups.log" },
    });
  }
  if (resultOf("write_file", "report.md") === undefined) {
    const booked = booking === "Booked" || pickups.includes(orders.join(" "));
    const text = `# Refunds\n\nOrders: ${orders.join(", ")}\nTotal: $${total}\nPickup: ${booked ? "booked" : "to do"}\n`;
    return say(`The pickup is ${booked ? "" : "not "}booked. Now the report.`, {
      write_file: { path: "report.md", text },
    });
  }
  return say(`Done: ${orders.length} refunds, $${total} in all. The details are in report.md.`);
}

function say(text, calls = {}) {
  return { text, toolCalls: Object.entries(calls).map(([name, input]) => ({ name, arguments: input })) };
}
