// Files on an NFS server, over RDMA, as with node:fs/promises. Run it with: node examples/nfs-client.js
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { connect, serve } from 'verbline/nfs';

// A server to talk to. With one of your own, all it takes is: await connect('nfs://10.0.0.2/export')
const scratch = await mkdtemp(`${tmpdir()}/verbline-example-`);
await mkdir(`${scratch}/files`);
const freePorts = { address: `127.20.49.${(process.pid % 254) + 1}`, port: 0, tcpPort: 0, mountPort: 0 };
const server = await serve(`${scratch}/files`, { ...freePorts, stateDir: `${scratch}/state`, rootSquash: false });
const { address, transports, directory, mountPort } = server.info;

const nfs = await connect(`nfs://${address}:${transports[0].port}${directory}`, { mountPort });
await nfs.mkdir('notes');
await nfs.writeFile('notes/hello.txt', 'Hello over RDMA');
console.log(await nfs.readFile('notes/hello.txt', 'utf8'));
for (const { name, stats } of await nfs.readdir('notes', { withFileTypes: true })) {
  console.log(`${name} has ${stats.size} bytes`);
}
await nfs.close();

await server.close();
await rm(scratch, { recursive: true });
