import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { openDevice } from '#dist/devices.js';
import { Channel } from '#dist/tools/channel.js';
import { connectRequests } from '#dist/tools/listen.js';
import { Exchange, GO_AHEAD, QUEUES } from '#dist/tools/ping/protocol.js';
import { failed, runCli, startCli, succeeded } from '../helpers/cli.ts';
import { startEngineHost } from '../helpers/engine-host.ts';
import { startServer, unusedAddress } from './servers.ts';

const ping = (address, ...flags) => runCli(['ping', '-c', '-a', address, ...flags]);
const completed = (result) => JSON.parse(succeeded(result)).completed;

/** A server and a client that pings it without end. */
async function busyPair(t, ...serverFlags) {
  const { server, address } = await startServer(t, ['ping', '-s', ...serverFlags], { timeoutMs: 30_000 });
  const client = startCli(t, ['ping', '-c', '-a', address, '-v', '--json'], { timeoutMs: 30_000 });
  await client.waitForLine(/rdma-ping-1:/);
  return { server, client, address };
}

describe('ping', { concurrency: 3 }, () => {
  test('a client notices a killed server', async (t) => {
    const { server, client, address } = await busyPair(t);
    await server.stop('SIGKILL');
    failed(await client.exited, 1, new RegExp(`verbline: .*${address}`));
  });

  test('a server notices a killed client', async (t) => {
    const { server, client } = await busyPair(t);
    await client.stop('SIGKILL');
    failed(await server.exited, 1, /verbline: .*127\./);
  });

  for (const [link, env] of Object.entries({ default: {}, portable: { VERBLINE_PORTABLE: '1' } })) {
    test(`both ends count the pings, on the ${link} link`, async (t) => {
      const { server, address, port } = await startServer(t, ['ping', '-s', '-p', '0', '--json'], { env });
      const flags = ['-p', port, '-C', '20', '-S', '9000', '-V', '--json'];
      assert.equal(completed(await runCli(['ping', '-c', '-a', address, ...flags], { env })), 20);
      assert.equal(completed(await server.exited), 20);
    });
  }

  test("-v prints rping's lines, and -I picks the source", async (t) => {
    const { server, address, port } = await startServer(t, ['ping', '-s', '-v']);
    assert.equal(port, '7174');
    failed(await ping(address, '-I', address, '--engine', 'inline', '-C', '1'), 1, /4791/);
    const lines = 'ping data: rdma-ping-0: ABCDEFGHIJ\nping data: rdma-ping-1: BCDEFGHIJK\n';
    assert.ok(succeeded(await ping(address, '-C', '2', '-S', '24', '-v')).startsWith(lines));
    assert.equal(succeeded(await server.exited), `${lines.replace(/^p/gm, 'server p')}Answered 2 pings.\n`);
  });

  test('Ctrl-C ends an open-ended run with its count', async (t) => {
    const { server, client } = await busyPair(t);
    assert.ok(completed(await client.stop('SIGINT')) >= 2);
    succeeded(await server.exited);
  });

  test('a client fails when the server leaves', async (t) => {
    const { server, client } = await busyPair(t);
    succeeded(await server.stop('SIGINT'));
    const result = await client.exited;
    failed(result, 1, /disconnected/);
    assert.equal(JSON.parse(result.stdout).error.code, 'PEER_DISCONNECTED');
  });

  test('-P serves clients side by side, and outlasts a bad one', async (t) => {
    const { server, client, address } = await busyPair(t, '-P', '-S', '100', '--json');
    failed(await ping(address, '-S', '101'), 1, /disconnected/);
    await server.waitForLine(/101 bytes.*at most 100/);
    assert.equal(completed(await ping(address, '-C', '5', '-V', '--json')), 5);
    const first = completed(await client.stop('SIGINT'));
    assert.ok(completed(await server.stop()) >= first + 5);
  });

  test('-V catches a server that writes nothing back', async (t) => {
    const device = await openDevice();
    t.after(() => device.close());
    const { signal } = t;
    let client: ReturnType<typeof ping>;
    const onListening = ({ address }) => {
      client = ping(address, '-C', '1', '-V');
    };
    for await (const request of connectRequests(device, { port: 7174, signal, onListening })) {
      await Channel.with(device, { ...QUEUES, signal }, async (channel) => {
        const exchange = await Exchange.over(channel);
        await channel.accept(request);
        for (const _ of ['source', 'sink']) await exchange.receive().then(() => exchange.send(GO_AHEAD));
        failed(await client, 1, /Ping 0 came back changed/);
      });
      break;
    }
  });

  test('no listener on the port, a taken port, and a taken address', async (t) => {
    const { address } = await startServer(t, ['ping', '-s']);
    failed(await ping(address, '-p', '7000'), 1, /listen.*7000/);
    failed(await runCli(['ping', '-s', '-a', address]), 1, /already listens on RDMA port 7174/);
    failed(await runCli(['ping', '-s', '-a', address, '--engine', 'inline']), 1, /4791/);
  });

  test('a waiting server says so when its engine ends', async (t) => {
    const address = unusedAddress();
    const host = await startEngineHost(t, address);
    const server = startCli(t, ['ping', '-s', '-a', address]);
    await server.waitForLine(/^Listening/);
    await host.stop();
    failed(await server.exited, 1, /shared engine .* has ended/);
  });

  test('nothing at the address', async () => {
    const result = await ping(unusedAddress(), '--json');
    failed(result, 1, /verbline: .*127\./);
    assert.equal(JSON.parse(result.stdout).error.code, 'RDMA_NO_DEVICE_AT_PEER');
  });
});
