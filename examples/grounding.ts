// Check an answer against its sources, from TypeScript. Start `wayra serve`, and then run
// `node examples/grounding.ts` (Node 22.18 or later) or `npx tsx examples/grounding.ts`.

async function main() {
  const answer = "The library opened in 1952. It has nine floors.";
  const response = await fetch(`${process.env.WAYRA_HTTP ?? "http://localhost:8000"}/v1/grounding`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.WAYRA_TOKEN ?? ""}` },
    body: JSON.stringify({
      answer,
      sources: ["The library, which has three floors, opened in 1952."],
      utf16: true, // so that spans index JavaScript's strings
    }),
  });
  const result = await response.json();
  if (!response.ok) throw new Error(result.error);

  console.log(`supported: ${result.supported}`);
  for (const [start, end] of result.unsupported_spans) {
    console.log(`not in the sources: ${answer.slice(start, end)}`);
  }
}

main();
