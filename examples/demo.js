// `npm start`: serves a folder over RoCE, copies it in a second process, and checks the copy.
import { execFile } from 'node:child_process';
import { createHash, randomBytes, randomInt } from 'node:crypto';
import { createReadStream, rmSync } from 'node:fs';
import { appendFile, mkdir, mkdtemp, writeFile } from 'node:fs/promises';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { serve } from 'verbline/nfs';

const CLI = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const LARGE_MEBIBYTES = 128;
const NOTES = Array.from({ length: 20 }, (_, index) => `notes/${index + 1}.txt`);

async function sha256(path) {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(chunk);
  return hash.digest('hex');
}

const scratch = await mkdtemp(join(tmpdir(), 'verbline-demo-'));
const [folder, copy, stateDir] = ['served', 'copy', 'state'].map((name) => join(scratch, name));
let copying;
process.on('exit', () => {
  copying?.child.kill('SIGKILL');
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}
process.on('uncaughtException', (error) => {
  console.error(`The demo failed. ${error.stderr || error.message}`);
  process.exit(1);
});

await mkdir(join(folder, 'notes'), { recursive: true });
for (const name of NOTES) await writeFile(join(folder, name), `${name} came over RDMA.\n`);
for (let i = 0; i < LARGE_MEBIBYTES; i++) await appendFile(join(folder, 'large.bin'), randomBytes(2 ** 20));

// RoCE's UDP port is fixed, so each server needs an address of its own. Loopback has millions.
const address = `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;
const freePorts = { port: 0, tcpPort: 0, mountPort: 0 };
// Nobody shares that address, so the engine can run in this process, which is fastest.
const server = await serve(folder, { engine: 'inline', address, ...freePorts, stateDir, rootSquash: false });
const { transports, directory, mountPort } = server.info;
const url = `nfs://${address}:${transports[0].port}${pathToFileURL(directory).pathname}`;
console.log(`Serving ${url} with NFS over RDMA (RoCEv2).`);

const command = [CLI, 'nfs', 'cp', '-r', url, copy, '--mount-port', String(mountPort), '--json'];
copying = promisify(execFile)(process.execPath, command);
const { files, bytes, seconds } = JSON.parse((await copying).stdout);
await server.close();
const megabytes = bytes / 1e6;
console.log(
  `A second process copied ${files} files, ${megabytes.toFixed(0)} MB, in ${seconds.toFixed(2)} s: ` +
    `${(megabytes / seconds).toFixed(0)} MB/s, connecting included.`,
);

for (const name of ['large.bin', ...NOTES]) {
  const [original, copied] = await Promise.all([folder, copy].map((root) => sha256(join(root, name))));
  if (copied !== original) throw new Error(`The copy of ${name} differs from its original.`);
}
console.log('Every copy has the SHA-256 of its original.');

console.log(`
Try next, in this folder:
  npx verbline nfs serve docs                     serve a folder, and print the command that mounts it
  npx verbline nfs ls "nfs://127.0.0.1$PWD/docs"  list it from another terminal
  npx verbline bench write bw                     measure RDMA writes
  npx verbline devinfo                            show the software adapter
docs/nfs.md has the rest.`);
