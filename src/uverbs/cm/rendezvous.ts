// Listening and connecting.
import type { Handshake } from '../../engine/transport.js';
import { errorCode } from '../../errors.js';
import { IpAddress } from '../../wire/ip-address.js';
import { CommandError } from '../command-error.js';
import { type ConnectionParameters, EventType, PortSpace } from './abi.js';
import { type CmId, wildcard } from './cm-id.js';
import { Connection } from './connection.js';
import { Family, showAddress } from './socket-address.js';

/**
 * Linux's largest. A program's own figure is not used: there it counts only unread requests, and one beyond it is
 * merely put off.
 */
const BACKLOG = 1024;

function checkPortSpace({ portSpace }: CmId): void {
  if (portSpace !== PortSpace.TCP) {
    throw new CommandError('EOPNOTSUPP', 'This device connects ids of RDMA_PS_TCP and RDMA_PS_UDP only.');
  }
}

/** Whether the device's address is among those that the id is bound to. */
function coversDevice({ source, isFamilyOnly, device }: CmId): boolean {
  const { ip, family } = source!;
  if (!ip.isUnspecified) return true;
  return ip.isV4 === device.address.isV4 || (family === Family.INET6 && !isFamilyOnly);
}

export function listen(id: CmId): void {
  const { device } = id;
  checkPortSpace(id);
  if (id.state === 'new') id.bind(wildcard(Family.INET));
  id.expect('bound');
  const source = id.source!;
  device.portsOf(id.portSpace).checkSharing(id, source, false);
  try {
    if (coversDevice(id)) {
      id.binding = device.transport.listen(
        source.port,
        BACKLOG,
        (handshake) => takeRequest(id, handshake),
        id.file.run.lane,
      );
    }
  } catch (error) {
    if (errorCode(error) !== 'RDMA_PORT_IN_USE') throw error;
    throw new CommandError('EADDRINUSE', `Something already listens on ${showAddress(source)}.`);
  }
  id.reusesAddress = false;
  id.state = 'listening';
}

function takeRequest(listener: CmId, handshake: Handshake): void {
  const peer = IpAddress.parse(handshake.peer.address)!;
  const isForThisHostOnly = !listener.hasDevice && !listener.source!.ip.isUnspecified;
  if (listener.device.isFull || (isForThisHostOnly && !peer.equals(listener.device.address))) return handshake.close();
  const child = listener.adopt(peer, handshake.peer.port);
  const connection = Connection.offered(child, handshake);
  child.exchange = connection;
  child.pathMtu = connection.attributes()!.RTR.pathMtu;
  listener.report({ type: EventType.CONNECT_REQUEST, child, parameters: connection.peerParameters() });
}

export function connect(id: CmId, parameters: ConnectionParameters): void {
  checkPortSpace(id);
  id.expect('routed');
  if (!parameters.isValid) throw new CommandError('EINVAL');
  id.exchange = Connection.request(id, parameters);
  id.state = 'connected';
}
