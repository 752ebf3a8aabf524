// One side exposes a buffer. The other reads and writes it, while no code of the owner's runs.
import assert from 'node:assert/strict';
import { connect, listen } from 'verbline';

const listener = await listen();
const visitor = await connect({ port: listener.port });
const owner = await listener.accept();

const board = Buffer.from('Roses are ???');
const exposure = await owner.expose(board, { access: 'read-write' });
await owner.send(JSON.stringify(exposure.token));

const token = JSON.parse(await visitor.receive());
console.log(`The visitor reads: ${await visitor.read(token)}`);
await visitor.write(token, 'red', { offset: 10 });
await visitor.send('done');

await owner.receive();
await exposure.close();
console.log(`The owner sees:    ${board}`);
assert.equal(board.toString(), 'Roses are red');

await visitor.close();
await listener.close();
