// A connection as a Node stream: a file goes one way, over a link that loses packets, and its hash comes back.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { createReadStream, readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { connect, listen } from 'verbline';

const file = process.argv[2] ?? new URL('../package.json', import.meta.url);

const listener = await listen();
const client = (await connect({ port: listener.port, faults: 'drop=0.01,seed=7' })).stream();
const server = (await listener.accept()).stream();
await listener.close();

const [hash] = await Promise.all([
  text(client),
  pipeline(createReadStream(file), client),
  pipeline(server, createHash('sha256').setEncoding('hex'), server),
]);
assert.equal(hash, createHash('sha256').update(readFileSync(file)).digest('hex'));
console.log(`The server got a file with the SHA-256 ${hash}`);
