import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runCli, succeeded } from '../helpers/cli.ts';
import { startServer } from './servers.ts';

const LOOPBACK = ['devinfo', '--address', '127.0.0.1'];

test('--json lists the loopback device', async () => {
  const { devices } = JSON.parse(succeeded(await runCli(['devinfo', '--json'])));
  const device = devices.find(({ address }) => address === '127.0.0.1');
  assert.equal(device.transport, 'roce');
  assert.equal(device.ports[0].activeMtu, 4096);
  assert.equal(succeeded(await runCli(['devinfo', '-l', '-d', device.name])), `${device.name}\n`);
});

test('-v adds the limits and the GIDs', async () => {
  const brief = succeeded(await runCli(LOOPBACK));
  assert.match(brief, /state: +PORT_ACTIVE/);
  assert.doesNotMatch(brief, /max_qp|GID/);
  const full = succeeded(await runCli([...LOOPBACK, '-v']));
  assert.match(full, /max_qp: +\d+/);
  assert.match(full, /GID\[1\]: +0000:0000:0000:0000:0000:ffff:7f00:0001/);
});

test('it says when the portable link is in use, and why', async () => {
  const text = succeeded(await runCli(LOOPBACK, { env: { VERBLINE_PORTABLE: '1' } }));
  assert.match(text, /link: +portable .*only Verbline.*VERBLINE_PORTABLE/);
});

test('it shows a device that another program has open', async (t) => {
  const { address } = await startServer(t, ['ping', '-s']);
  const { devices } = JSON.parse(succeeded(await runCli(['devinfo', '--address', address, '--json'])));
  assert.deepEqual(
    devices.map((device) => device.address),
    [address],
  );
});
