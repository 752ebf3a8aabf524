// Whole applications under `run`, as nobody, across two hosts.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { ROOT, type Running, run, start, succeeded } from '../test/helpers/cli.ts';
import { asUser } from './harness.ts';
import { assertNothingExplained, createPlacements, type Side } from './programs/pair.ts';

const { server: first, client: second } = createPlacements()['two hosts'];

async function waitForFile(path: string, maker: Running): Promise<void> {
  while (!existsSync(path)) {
    const ended = await Promise.race([maker.exited, sleep(50)]);
    if (ended) assert.fail(ended.transcript);
  }
}

/** Joins the side's engine and keeps it. The returned function gives its counters. */
async function watchCounters(t, { host, address }: Side) {
  const [node, cli] = host.cli;
  const script = `
    const { openDevice } = await import('${join(cli, '../../verbs.js')}');
    const device = await openDevice({ address: '${address}' });
    const alive = setInterval(() => {}, 1000);
    process.on('SIGTERM', async () => {
      console.log(JSON.stringify(await device.counters()));
      clearInterval(alive);
      await device.close();
    });
    console.error('open');`;
  const watcher = start(t, host.inside(asUser('nobody', [node, '--input-type=module', '-e', script])), {
    cwd: host.folder,
  });
  await watcher.waitForLine(/^open$/);
  return async () => JSON.parse(succeeded(await watcher.stop()));
}

test('Open MPI sums an array over four ranks on two hosts, through UCX', async (t) => {
  const program = join(first.host.folder, 'all-reduce');
  execFileSync('mpicc', ['-Wall', '-Wextra', '-Werror', join(ROOT, 'interop/programs/all-reduce.c'), '-o', program]);
  // In place of ssh: it leaves the command for this test to start on the second host.
  const [agent, request] = [join(first.host.folder, 'agent'), join(first.host.folder, 'request')];
  writeFileSync(agent, `#!/bin/sh\nshift; echo "$*" > ${request}.new; mv ${request}.new ${request}\n`, { mode: 0o755 });
  const counters = await Promise.all([first, second].map((side) => watchCounters(t, side)));

  const startOn = ({ host, flags }: Side, name: string, command: string[]) => {
    const options = ['--require-traffic', '--pcap', join(host.folder, 'mpi.pcap'), ...flags];
    const underRun = asUser('nobody', [...host.cli, 'run', ...options, '--', ...command]);
    const named = ['unshare', '--uts', 'sh', '-c', `hostname ${name} && exec "$@"`, 'sh', ...underRun];
    const env = { HOME: host.folder, TMPDIR: host.folder };
    return start(t, host.inside(named), { cwd: first.host.folder, env, timeoutMs: 120_000 });
  };
  const mpirun = startOn(first, 'first', [
    ...`mpirun -np 4 --host ${first.address}:2,${second.address}:2 --bind-to none --leave-session-attached`.split(' '),
    ...`--mca plm_rsh_agent ${agent} --mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs ${program}`.split(' '),
  ]);
  await waitForFile(request, mpirun);
  const daemon = startOn(second, 'second', ['sh', request]);

  // If the second host's daemon fails, mpirun waits for it for ever.
  succeeded(await daemon.exited);
  const results = [await mpirun.exited, await daemon.exited];
  const lines = succeeded(results[0])
    .match(/^rank .*/gm)
    ?.sort();
  const hosts = ['first', 'first', 'second', 'second'];
  assert.deepEqual(
    lines,
    hosts.map((host, rank) => `rank ${rank} of 4 on ${host}: 0 wrong`),
  );
  for (const result of results) assertNothingExplained(result);

  // Each host needs at least half of the array from the other, in packets of 1024 bytes.
  const leastPackets = (8 << 18) / 2 / 1024;
  for (const [index, { host, address }] of [first, second].entries()) {
    const { packetsSent, packetsReceived, icrcErrors } = await counters[index]();
    // The counters also have what two ranks of one host exchange, so the capture tells where packets came from.
    const filter = `infiniband && ip.src != ${address} && udp.length > 1024`;
    const listed = await run(['tshark', '-r', join(host.folder, 'mpi.pcap'), '-Y', filter, '-Tfields', '-eip.src']);
    const crossed = succeeded(listed).split('\n').length - 1;
    const counts = `${address} sent ${packetsSent} packets and got ${packetsReceived}, ${crossed} full ones from afar`;
    t.diagnostic(counts);
    assert.ok(Math.min(packetsSent, packetsReceived, crossed) >= leastPackets, counts);
    assert.equal(icrcErrors, 0);
  }
});

/** Starts QEMU, and returns a function that gives it a command of its machine protocol. */
async function startQemu(t, { host, flags }: Side, extra: string[]) {
  const socketPath = join(host.folder, 'qmp');
  const machine = `qemu-system-x86_64 -m 32 -nodefaults -display none -qmp unix:${socketPath},server=on,wait=off`;
  const qemu = host.start(t, [...machine.split(' '), ...extra], {
    flags: ['--require-traffic', ...flags],
    timeoutMs: 120_000,
  });
  await waitForFile(socketPath, qemu);
  const socket = connect(socketPath);
  t.after(() => socket.destroy());
  await once(socket, 'connect');
  const lines = createInterface(socket)[Symbol.asyncIterator]();
  const ask = async (execute: string, args = {}) => {
    socket.write(`${JSON.stringify({ execute, arguments: args })}\n`);
    for (;;) {
      const { value, done } = await lines.next();
      if (done) assert.fail((await qemu.exited).transcript);
      const reply = JSON.parse(value);
      assert.equal(reply.error, undefined, qemu.stderr);
      if (reply.return) return reply.return;
    }
  };
  await ask('qmp_capabilities');
  return { qemu, ask };
}

test('QEMU migrates a running guest, and its memory arrives whole', async (t) => {
  const [address, memory] = [8 << 20, randomBytes(16 << 20)];
  const [given, arrived] = [join(second.host.folder, 'given'), join(first.host.folder, 'arrived')];
  writeFileSync(given, memory);
  const uri = `rdma:${first.address}:4444`;
  const target = await startQemu(t, first, ['-incoming', 'defer']);
  const source = await startQemu(t, second, ['-device', `loader,file=${given},addr=${address},force-raw=on`]);
  await target.ask('migrate-incoming', { uri });
  await source.ask('migrate', { uri });
  let status: string;
  do {
    await sleep(100);
    ({ status } = await source.ask('query-migrate'));
  } while (['setup', 'active'].includes(status));
  assert.equal(status, 'completed', source.qemu.stderr + target.qemu.stderr);
  while ((await target.ask('query-status')).status === 'inmigrate') await sleep(50);
  assert.equal((await target.ask('query-status')).status, 'running');
  await target.ask('pmemsave', { val: address, size: memory.length, filename: arrived });
  assert.ok(readFileSync(arrived).equals(memory));
  for (const { qemu, ask } of [source, target]) {
    await ask('quit');
    const result = await qemu.exited;
    succeeded(result);
    assertNothingExplained(result);
  }
});
