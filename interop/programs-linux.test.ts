// Programs under `run`, as nobody, against the same programs on Linux's rxe.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';
import { ROOT, succeeded } from '../test/helpers/cli.ts';
import { bootLab, GUEST, GUEST6, HOST, HOST6 } from './harness.ts';
import { assertNothingExplained, onceListening, type Pair } from './programs/pair.ts';

const lab = await bootLab();

let nextTcpPort = 18600;

function overTcp(command: string, proof: RegExp): () => Pair {
  return () => {
    const tcpPort = nextTcpPort++;
    const server = `${command} -p ${tcpPort}`;
    return { server, client: `${server} ADDRESS`, tcpPort, proof, serverProof: proof };
  };
}

/** With events, since polling would starve the guest's kernel of its one CPU. */
const pingpong = (program: string) => overTcp(`${program} -g 1 -c -e -n 100`, /^100 iters in/m);

const rping = (): Pair => ({
  server: 'rping -C 20 -S 9000 -V -v -s -a ADDRESS',
  client: 'rping -C 20 -S 9000 -V -v -c -a ADDRESS',
  proof: /^ping data: rdma-ping-19: /m,
  serverProof: /^server ping data: rdma-ping-19: /m,
});

const PAIRS: Record<string, () => Pair> = {
  ibv_rc_pingpong: pingpong('ibv_rc_pingpong'),
  ibv_uc_pingpong: pingpong('ibv_uc_pingpong'),
  ibv_ud_pingpong: pingpong('ibv_ud_pingpong'),
  ibv_srq_pingpong: pingpong('ibv_srq_pingpong'),
  rping,
  ib_atomic_bw: overTcp('ib_atomic_bw -F -n 200', /^ 8 +200 +\d/m),
  udaddy: () => ({
    server: 'udaddy',
    client: 'udaddy -s ADDRESS',
    proof: /^data transfers complete$.*^return status 0$/ms,
  }),
};

async function session(t, pair: Pair, ourRole: string, [ours, theirs] = [HOST, GUEST]) {
  const start = (role: string) => {
    const command = pair[role].replace('ADDRESS', ourRole === 'server' ? ours : theirs);
    if (role !== ourRole) return lab.startGuest(t, `timeout 60 ${command}`);
    const words = ['run', '--require-traffic', '--address', ours, '--', ...command.split(' ')];
    return lab.startVerbline(t, words, { timeoutMs: 60_000 });
  };
  const server = start('server');
  if (pair.tcpPort) {
    const wait = `until ss -Hltn | grep -q ':${pair.tcpPort} '; do sleep 0.05; done`;
    if (ourRole === 'server') succeeded(await lab.host(['sh', '-c', wait]));
    else await lab.guest(wait);
  }
  const client = await onceListening(() => start('client'), server);
  assert.match(succeeded(client), pair.proof, client.transcript);
  const served = await server.exited;
  assert.match(succeeded(served), pair.serverProof ?? pair.proof, served.transcript);
  for (const result of [client, served]) {
    assert.doesNotMatch(result.stdout, /invalid data/);
    assertNothingExplained(result);
  }
}

for (const role of ['client', 'server']) {
  for (const [name, pair] of Object.entries(PAIRS)) test(`${name} as ${role}`, (t) => session(t, pair(), role));
  test(`rping as ${role} over IPv6`, (t) => session(t, rping(), role, [HOST6, GUEST6]));
}

test("rdma_cm's calls give Linux's errnos, events and attributes", async (t) => {
  const program = join(lab.folder(t), 'cm-calls');
  const source = join(ROOT, 'interop/programs/cm-calls.c');
  execFileSync('cc', ['-Wall', '-Wextra', '-Werror', source, '-o', program, '-lrdmacm', '-libverbs']);
  await lab.script('put', program);
  const expected = await lab.guest(`timeout 60 /share/cm-calls ${GUEST}`);
  assert.match(expected, /^done$/m);
  const ours = await lab.verbline(['run', '--address', HOST, '--', program, HOST]);
  assert.equal(succeeded(ours), expected);
  assert.match(ours.stderr, /rdma_bind_addr failed with EADDRINUSE\. RDMA port 5000 is in use/);
  assert.match(ours.stderr, /rdma_connect failed with EINVAL\. private_data_len is 57, and this message holds 56/);
});
