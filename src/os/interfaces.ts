import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';

export interface LocalAddress {
  readonly interface: string;
  readonly address: string;
  /** Non-zero for a link-local IPv6 address. */
  readonly scopeId: number;
  readonly internal: boolean;
}

export function localAddresses(): LocalAddress[] {
  return Object.entries(networkInterfaces()).flatMap(([name, entries = []]) =>
    entries.map(({ address, scopeid, internal }) => ({ interface: name, address, scopeId: scopeid ?? 0, internal })),
  );
}

/** The local address that the routing table picks for `peer`. It sends nothing, and rejects if there is no route. */
export async function sourceAddressFor(peer: string): Promise<string> {
  const socket = createSocket(isIPv6(peer) ? 'udp6' : 'udp4');
  try {
    socket.connect(9, peer);
    await once(socket, 'connect');
    return socket.address().address;
  } finally {
    socket.close();
  }
}
