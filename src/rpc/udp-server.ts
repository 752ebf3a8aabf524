import { closeOnce } from '../connection/closing.js';
import type { Endpoint } from '../verbs/index.js';
import { type Service, Session } from './session.js';
import { bindDatagrams } from './sockets.js';
import type { Origin, RpcListener } from './types.js';
import { messageParts } from './xdr.js';

/** Further datagrams are dropped, and their clients ask again. */
const MAX_DATAGRAM_CALLS = 32;

export async function listenUdp(service: Service, endpoint: Endpoint): Promise<RpcListener> {
  const running = new Set<Promise<void>>();
  let isClosed = false;
  const socket = await bindDatagrams(endpoint, (message, peer, answer) => {
    const origin: Origin = { transport: 'udp', peer, local: { address: socket.address, port: socket.port } };
    if (isClosed || running.size >= MAX_DATAGRAM_CALLS || service.server.options.admit?.(origin) === false) return;
    const session = new Session(service, origin);
    const served = session.serve(async (loans) => {
      const reply = await session.execute(message, loans);
      if (reply) answer(Buffer.concat(messageParts(reply)));
    });
    running.add(served);
    void served.then(() => running.delete(served));
  });
  const close = async () => {
    isClosed = true;
    await Promise.all(running);
    socket.close();
  };
  return { address: socket.address, port: socket.port, ...closeOnce(close) };
}
