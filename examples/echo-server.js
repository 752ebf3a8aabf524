// A server that serves many clients at once, and three clients.
import assert from 'node:assert/strict';
import { connect, listen } from 'verbline';

async function echo(connection) {
  try {
    for await (const message of connection) await connection.send(message);
  } finally {
    await connection.close();
  }
}

async function serve(listener) {
  for await (const connection of listener) echo(connection).catch((error) => console.error(error.message));
}

async function ask(port, text) {
  const signal = AbortSignal.timeout(10_000);
  const connection = await connect({ port, signal });
  await connection.send(text, { signal });
  const answer = await connection.receive({ signal });
  await connection.close();
  assert.equal(answer.toString(), text);
  console.log(`${connection.local.address}:${connection.local.port} got back "${answer}"`);
}

const listener = await listen();
const serving = serve(listener);
await Promise.all(['one', 'two', 'three'].map((text) => ask(listener.port, text)));
await listener.close();
await serving;
