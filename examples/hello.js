// A message and its answer. The two ends could as well be two programs, or two machines.
import { connect, listen } from 'verbline';

const listener = await listen();
const client = await connect({ port: listener.port });
const server = await listener.accept();

await client.send('hello');
await server.send(`${await server.receive()}, world`);
console.log(`${await client.receive()}`);

await client.close();
await listener.close();
