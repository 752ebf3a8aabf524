// Our portmapper against the stock rpcinfo, and our portmap client against the stock rpcbind.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ROOT, run, start, succeeded } from '../test/helpers/cli.ts';

/** A host of its own: a private network and a private /run. Returns what puts a command there. */
async function privateHost(t, daemon) {
  const setUp = 'mount -t tmpfs tmpfs /run && mkdir /run/rpcbind && ip link set lo up';
  const holder = start(t, [
    'unshare',
    '--net',
    '--mount',
    'sh',
    '-c',
    `${setUp} && ${daemon} && echo ready && sleep 600`,
  ]);
  await holder.waitForLine(/^ready/);
  return (...command) => ['nsenter', '--target', `${holder.pid}`, '--net', '--mount', `--wd=${ROOT}`, ...command];
}

const node = (body) => [
  process.execPath,
  '--input-type=module',
  '-e',
  `import * as rpc from '#dist/rpc/index.js'; ${body}`,
];

const serveMount = (port) => `
  const server = rpc.createRpcServer();
  await server.listenTcp({ address: '::', port: ${port} }, [{ program: 100005, version: 3, procedures: {} }]);
  const mappings = [{ program: 100005, version: 3, protocol: 'tcp', port: ${port} }];`;

test('rpcinfo lists and pings programs through our portmapper, on IPv4 and IPv6', async (t) => {
  const inside = await privateHost(t, 'true');
  const program = `${serveMount(20_048)}
    await server.listenTcp({ address: '::', port: 111 }, rpc.portmapperPrograms(mappings));
    await server.listenUdp({ address: '127.0.0.1', port: 111 }, rpc.portmapperPrograms(mappings));
    console.log('serving');`;
  await start(t, inside(...node(program))).waitForLine(/^serving/);
  const rpcinfo = async (words) => succeeded(await run(inside('rpcinfo', ...words.split(' '))));
  assert.match(await rpcinfo('-p 127.0.0.1'), /100005\s+3\s+tcp\s+20048/);
  assert.match(await rpcinfo('127.0.0.1'), /100005\s+3\s+tcp6?\s+\S+\.78\.80/);
  assert.match(await rpcinfo('-t 127.0.0.1 100005'), /version 3 ready/);
  assert.match(await rpcinfo('-T tcp6 ::1 100005 3'), /version 3 ready/);
  assert.match(await rpcinfo('-u 127.0.0.1 100000 4'), /version 4 ready/);
});

test("we register with rpcbind, spare a live server's entry, and replace a dead one's", async (t) => {
  const inside = await privateHost(t, '{ rpcbind -f & } && until rpcinfo -p >/dev/null 2>&1; do sleep 0.1; done');
  const register = (port) => {
    const program = `${serveMount(port)}
      const registration = await rpc.registerWithRpcbind('::', mappings).catch((error) => console.log(error.code));
      process.once('SIGTERM', () => Promise.all([registration.close(), server.close()]));
      if (registration) console.log('registered');`;
    return start(t, inside(...node(program)));
  };
  const lookUp = `for (const address of ['127.0.0.1', '::1'])
    console.log(String(await rpc.lookUpPort({ address, program: 100005, version: 3 })));`;
  const ports = async () => succeeded(await run(inside(...node(lookUp))));

  const first = register(20_048);
  await first.waitForLine(/^registered/);
  await register(20_050).waitForLine(/^RPCBIND_REFUSED/);
  assert.equal(await ports(), '20048\n20048\n');
  await first.stop('SIGKILL');
  const second = register(20_051);
  await second.waitForLine(/^registered/);
  assert.equal(await ports(), '20051\n20051\n');
  succeeded(await second.stop());
  assert.equal(await ports(), 'undefined\nundefined\n');
});
