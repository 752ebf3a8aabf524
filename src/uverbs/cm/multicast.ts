// On RoCE a join only tells the program how to address the group. Attaching a QP is what brings its packets.
import { UDP_QUEUE_KEY } from '../../wire/cm.js';
import { CommandError } from '../command-error.js';
import { addressHandleTo, DATAGRAM_PARAMETERS, EventType } from './abi.js';
import type { CmId } from './cm-id.js';
import type { SocketAddress } from './socket-address.js';

const MULTICAST_QP = 0xff_ffff;
const MAX_MEMBERSHIPS = 65_536;

export interface Membership {
  readonly id: CmId;
  readonly handle: number;
  readonly userId: bigint;
  eventsRead: number;
}

export function join(id: CmId, group: SocketAddress, userId: bigint): number {
  const { memberships } = id.device;
  if (!id.hasDevice)
    throw new CommandError('EINVAL', `First bind the id to ${id.device.address}, or resolve the group's address.`);
  id.expect('bound', 'resolved');
  if (!id.isDatagram) throw new CommandError('EINVAL', 'Only an id of RDMA_PS_UDP joins groups.');
  if (!group.ip.isMulticast) throw new CommandError('EINVAL', `${group.ip} is no multicast address.`);
  if (memberships.size >= MAX_MEMBERSHIPS) throw new CommandError('ENOMEM', `The limit is ${MAX_MEMBERSHIPS} joins.`);
  const membership = memberships.find(memberships.add((handle) => ({ id, handle, userId, eventsRead: 0 })));
  id.memberships.add(membership);
  const parameters = DATAGRAM_PARAMETERS.encode({
    qpNumber: MULTICAST_QP,
    queueKey: UDP_QUEUE_KEY,
    addressHandle: addressHandleTo(group.ip, id.trafficClass),
  });
  id.report({ type: EventType.MULTICAST_JOIN, parameters, membership });
  return membership.handle;
}

export function leave(membership: Membership): void {
  const { id, handle } = membership;
  id.device.memberships.delete(handle);
  id.memberships.delete(membership);
  id.file.events.withdraw((event) => event.membership === membership);
}
