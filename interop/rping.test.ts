// `verbline ping`, as nobody, against stock rping on Linux's rxe.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { before, describe, test } from 'node:test';
import { failed, run, succeeded } from '../test/helpers/cli.ts';
import { bootLab, GUEST, GUEST6, HOST, HOST6 } from './harness.ts';

const lab = await bootLab();

const COUNT = 20;
const SIZE = 9000;
const FLAGS = ['-C', `${COUNT}`, '-S', `${SIZE}`, '-V', '-v'];
const FAMILIES = { IPv4: { host: HOST, guest: GUEST }, IPv6: { host: HOST6, guest: GUEST6 } };
let nextPort = 7200;

async function startRpingServer(t, address: string, port: string, flags = FLAGS) {
  const server = lab.startGuest(t, `timeout 100 rping -s -a ${address} -p ${port} ${flags.join(' ')}`);
  await lab.guest(`until rdma resource show cm_id | grep -q 'LISTEN.*:${port} '; do sleep 0.1; done`);
  return server;
}

const texts = (output: string) => output.match(/rdma-ping-.*/g) ?? [];

/** Each role runs one session, and returns what the two sides printed. */
const ROLES = {
  async client(t, { guest }, ourFlags: string[]) {
    const port = `${nextPort++}`;
    const server = await startRpingServer(t, guest, port);
    const ours = await lab.verbline(['ping', '-c', '-a', guest, '-p', port, ...FLAGS, ...ourFlags]);
    succeeded(ours);
    return { ours, theirs: await server.exited };
  },
  async server(t, { host }, ourFlags: string[]) {
    const server = lab.startVerbline(t, ['ping', '-s', '-a', host, ...FLAGS, ...ourFlags]);
    await server.waitForLine(/^Listening/);
    const theirs = await lab.tryGuest(`timeout 100 rping -c -a ${host} ${FLAGS.join(' ')}`, { timeoutMs: 110_000 });
    succeeded(theirs);
    return { ours: await server.exited, theirs };
  },
};

/** Runs a session and checks both sides' accounts of it. Returns a function that asks tshark about our capture. */
async function session(t, role: string, addresses, flags: string[] = []) {
  const pcap = join(lab.folder(t), 'ping.pcap');
  const { ours, theirs } = await ROLES[role](t, addresses, ['--json', '--pcap', pcap, ...flags]);
  assert.equal(JSON.parse(succeeded(ours)).completed, COUNT);
  // rping exits with 0 after any disconnect, so its status alone proves little.
  assert.equal(texts(succeeded(theirs)).length, COUNT, theirs.transcript);
  assert.deepEqual(texts(ours.stderr), texts(theirs.stdout));
  assert.equal(texts(ours.stderr)[0].length, SIZE - 1);

  return async (filter: string, field = '_ws.col.Info') => {
    const checks = ['-o', 'ip.check_checksum:TRUE', '-o', 'udp.check_checksum:TRUE'];
    const output = succeeded(await run(['tshark', '-r', pcap, ...checks, '-Y', filter, '-T', 'fields', '-e', field]));
    return output.split('\n').filter(Boolean);
  };
}

const WRITE_MIDDLE = 7;
const READ_REQUEST = 12;
/** UDP header, base transport header and ICRC. */
const OVERHEAD = 8 + 12 + 4;

for (const [wireMtu, pathMtu] of [
  [1500, 1024],
  [9000, 4096],
]) {
  describe(`on a wire of MTU ${wireMtu}`, () => {
    before(() => lab.script('link', 'rxe', `${wireMtu}`));
    for (const [family, addresses] of Object.entries(FAMILIES)) {
      for (const role of Object.keys(ROLES)) {
        test(`as ${role} over ${family}, with a capture that tshark accepts`, async (t) => {
          const packets = await session(t, role, addresses);
          assert.deepEqual(await packets('_ws.malformed || _ws.expert.severity >= warning || !infiniband'), []);
          const lengths = await packets(`infiniband.bth.opcode == ${WRITE_MIDDLE}`, 'udp.length');
          assert.ok(lengths.length >= COUNT);
          assert.deepEqual(new Set(lengths), new Set([`${pathMtu + OVERHEAD}`]));
        });
      }
    }
  });
}

describe('when things go wrong', () => {
  before(() => lab.script('link', 'rxe', '1500'));

  for (const role of Object.keys(ROLES)) {
    test(`as ${role} with lost, reordered, doubled and damaged packets`, async (t) => {
      const faults = 'drop=0.01,reorder=0.02,duplicate=0.01,corrupt=0.005,seed=7';
      const packets = await session(t, role, FAMILIES.IPv4, ['--faults', faults]);
      const recoveries = await packets('infiniband.aeth.syndrome.opcode == 3');
      const reads = await packets(`infiniband.bth.opcode == ${READ_REQUEST}`);
      assert.ok(recoveries.length > 0 || reads.length > COUNT, 'the faults disturbed nothing');
    });
  }

  test('Linux has no listener on the port', async () => {
    failed(await lab.verbline(['ping', '-c', '-a', GUEST, '-p', '7100', '-C', '1']), 1, /listen.*7100/);
  });

  test('a persistent server rejects a wrong port, and serves one rping after another', async (t) => {
    const server = lab.startVerbline(t, ['ping', '-s', '-P', '-a', HOST, '--json']);
    await server.waitForLine(/^Listening/);
    assert.match((await lab.tryGuest(`timeout 20 rping -c -a ${HOST} -p 7100 -C 1`)).stderr, /REJECTED, error 8/);
    for (const size of [23, 65535]) await lab.guest(`timeout 20 rping -c -a ${HOST} -C 3 -S ${size} -V`);
    assert.equal(JSON.parse(succeeded(await server.stop())).completed, 6);
  });
});

test("our client's text is rping's own, past the end of its cycle", async (t) => {
  const flags = ['-C', '60', '-S', '100', '-v'];
  await startRpingServer(t, GUEST, '7101', ['-P', '-S', '100']);
  const ours = succeeded(await lab.verbline(['ping', '-c', '-a', GUEST, '-p', '7101', ...flags]));
  const theirs = await lab.guest(`timeout 20 rping -c -a ${GUEST} -p 7101 ${flags.join(' ')}`);
  assert.equal(texts(theirs).length, 60);
  assert.deepEqual(texts(ours), texts(theirs));
});
