import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { failed, runCli, succeeded } from '../helpers/cli.ts';

describe('help', { concurrency: 2 }, () => {
  for (const command of ['devinfo', 'ping', 'bench', 'nfs serve', 'nfs ls', 'nfs cat', 'nfs cp']) {
    test(`${command} --help has an example and --json`, async () => {
      const help = succeeded(await runCli([...command.split(' '), '--help']));
      assert.match(help, new RegExp(`Example:\\n  verbline ${command}`));
      assert.match(help, /--json/);
    });
  }
});

const WRONG_USAGE = {
  '': /Usage: verbline/,
  pong: /unknown command 'pong'/,
  'devinfo -d nothing': /No device is named "nothing"/,
  ping: /needs a role/,
  'ping -s -c': /cannot be used with/,
  'ping -c': /needs a server/,
  'ping -c -a 127.0.0.1 -P': /cannot be used with/,
  'ping -c -a 127.0.0.1 -S 22': /from 23 to 65535/,
  'ping -c -a 127.0.0.1 -C many': /whole number/,
  'ping -s -a 127.0.0.2 --address 127.0.0.3': /differ/,
  'ping -s --transport tcp': /Allowed choices/,
  'ping -s --faults lose=1': /lose/,
  'nfs ls nfs://127.0.0.1/ --transport tcp --address here': /not an IP address/,
  'bench write': /needs an operation and a measure/,
  'bench write fast': /Allowed choices are bw, lat/,
  'bench write bw 127.0.0.1 --listen': /--address/,
  'bench write bw --seconds 0': /from 0.001/,
  'bench write bw --size 0': /from 1 to/,
  'bench write bw --size 64M --depth 17': /pass 1 GiB/,
  'bench write bw --address ::1': /127\.x/,
  'bench write bw --faults drop=2': /drop/,
  'bench atomic bw --size 16': /always has 8 bytes/,
  'bench send lat --depth 2': /one message at a time/,
};

describe('wrong usage exits with 2', { concurrency: 2 }, () => {
  for (const [line, message] of Object.entries(WRONG_USAGE)) {
    test(`verbline ${line}`, async () => failed(await runCli(line.split(' ').filter(Boolean)), 2, message));
  }
});

test('with --json, wrong usage gives a JSON document too, whoever finds it', async () => {
  for (const args of [['nfs', 'ls'], ['ping']]) {
    const result = await runCli([...args, '--json']);
    assert.deepEqual([result.status, JSON.parse(result.stdout).error.code], [2, 'INVALID_ARGUMENT']);
  }
});
