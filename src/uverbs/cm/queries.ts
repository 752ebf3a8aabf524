// What librdmacm asks about an id: its addresses, its path, and the attributes for its QP.
import { Access, QpState } from '../../engine/rings/layout.js';
import { PATH_MTUS, type PathMtu } from '../../verbs/queue-pair.js';
import { encodeGid, UDP_QUEUE_KEY } from '../../wire/cm.js';
import { IpAddress } from '../../wire/ip-address.js';
import { CommandError } from '../command-error.js';
import { DEVICE, guidBytes } from '../device-tree.js';
import { struct } from '../struct.js';
import { ADDRESS_HANDLE, addressHandleTo, HOP_LIMIT, PARTITION_KEY, RATE_CODE } from './abi.js';
import type { CmId } from './cm-id.js';
import { Connection } from './connection.js';
import { encodeSocketAddress, Family, type SocketAddress } from './socket-address.js';

const ADDRESSES = struct({
  guid: 8,
  port: 'u8',
  reserved: 1,
  partitionKey: 'u16',
  sourceBytes: 'u16',
  destinationBytes: 'u16',
  source: 128,
  destination: 128,
  deviceIndex: 'u32',
  padding: 4,
});

/** Its record is big-endian. */
const PATHS = struct({
  count: 'u32',
  reserved: 4,
  flags: 'u32',
  padding: 4,
  serviceId: 8,
  destinationGid: 16,
  sourceGid: 16,
  lidsAndFlowLabel: 7,
  hopLimit: 'u8',
  trafficClass: 'u8',
  reversibleAndCount: 'u8',
  partitionKey: 'u16',
  serviceLevel: 2,
  mtu: 'u8',
  rate: 'u8',
  packetLifetime: 'u8',
  preference: 7,
});

const QP_ATTRIBUTES = struct({
  mask: 'u32',
  state: 'u32',
  currentState: 'u32',
  pathMtu: 'u32',
  migrationState: 'u32',
  queueKey: 'u32',
  receivePsn: 'u32',
  sendPsn: 'u32',
  peerQpNumber: 'u32',
  access: 'u32',
  addressHandle: ADDRESS_HANDLE,
  alternatePath: ADDRESS_HANDLE,
  capacity: 20,
  partitionIndexes: 4,
  draining: 2,
  initiatorDepth: 'u8',
  responderResources: 'u8',
  minRnrTimer: 'u8',
  port: 'u8',
  timeout: 'u8',
  retryCount: 'u8',
  rnrRetryCount: 'u8',
  rest: 7,
});

/** `IBV_QP_*`: the state, and what each step needs. */
const Mask = { INIT: 0x39, DATAGRAM_INIT: 0x71, RTR: 0x12_9181, RTS: 0x1_2e01 };
const REMOTE_ATOMIC = 8;
/** For management, primary, and both ways. */
const PATH_FLAGS = 0x2b;
const REVERSIBLE = 0x80;
const EXACTLY = 0x80;

const mtuCode = (mtu: number | undefined): number => PATH_MTUS.indexOf(mtu as PathMtu) + 1;

function encodeAddresses(id: CmId, source: SocketAddress | undefined, destination: SocketAddress | undefined): Buffer {
  const [from, to] = [source, destination].map((address) => address && encodeSocketAddress(address, id.portSpace));
  const device = { guid: guidBytes(id.device.engine.info), port: DEVICE.port, partitionKey: PARTITION_KEY };
  return ADDRESSES.encode({
    ...(id.hasDevice && device),
    deviceIndex: DEVICE.index,
    source: from,
    sourceBytes: from?.length,
    destination: to,
    destinationBytes: to?.length,
  });
}

export function queryAddresses(id: CmId): Buffer {
  return encodeAddresses(id, id.source, id.destination);
}

export function queryGids(id: CmId): Buffer {
  const asGid = (ip: IpAddress | undefined, port = 0): SocketAddress => ({
    family: Family.IB,
    ip: ip ?? new IpAddress(),
    port,
    scopeId: 0,
  });
  const own = id.hasDevice ? id.device.address : undefined;
  return encodeAddresses(id, asGid(own, id.source?.port), asGid(id.peer, id.destination?.port));
}

export function queryPath(id: CmId): Buffer {
  if (id.pathMtu === undefined || id.state === 'resolved') return PATHS.encode({});
  return PATHS.encode({
    count: 1,
    flags: PATH_FLAGS,
    destinationGid: encodeGid(id.peer!),
    sourceGid: encodeGid(id.device.address),
    hopLimit: HOP_LIMIT,
    trafficClass: id.trafficClass,
    reversibleAndCount: REVERSIBLE,
    partitionKey: PARTITION_KEY,
    mtu: EXACTLY | mtuCode(id.pathMtu),
    rate: EXACTLY | RATE_CODE,
    packetLifetime: EXACTLY | Math.max(0, id.pathTimeout - 1),
  });
}

/** Before there is a connection, Linux answers with INIT's mask whatever the state. So do we. */
export function queryQpAttributes(id: CmId, state: number): Buffer {
  if (state > QpState.ERR) throw new CommandError('EINVAL', `qp_state is ${state}.`);
  if (!id.hasDevice) throw new CommandError('EINVAL', 'The id has no device yet: resolve an address first.');
  const { exchange } = id;
  const initial = { mask: Mask.INIT, state, port: DEVICE.port };
  if (id.isDatagram) return QP_ATTRIBUTES.encode({ ...initial, mask: Mask.DATAGRAM_INIT, queueKey: UDP_QUEUE_KEY });
  if (!(exchange instanceof Connection)) return QP_ATTRIBUTES.encode(initial);

  const steps = exchange.attributes();
  if (state === QpState.INIT && !exchange.isOver) {
    const reads = exchange.depths.responderResources > 0 ? Access.REMOTE_READ | REMOTE_ATOMIC : 0;
    return QP_ATTRIBUTES.encode({ ...initial, access: Access.REMOTE_WRITE | reads });
  }
  if (steps === undefined) {
    const why = exchange.isOver ? 'The connection has ended, or its peer gave up.' : 'The peer has not answered yet.';
    throw new CommandError('EINVAL', why);
  }
  if (state === QpState.RTR) {
    const { pathMtu, peerQpNumber, receivePsn, responderResources } = steps.RTR;
    const addressHandle = addressHandleTo(id.peer!, id.trafficClass);
    // The RNR timer stays at Linux's 655 ms: a program that allows few retries counts on their being slow.
    const values = { peerQpNumber, receivePsn, responderResources, addressHandle, pathMtu: mtuCode(pathMtu) };
    return QP_ATTRIBUTES.encode({ mask: Mask.RTR, state, ...values });
  }
  if (state !== QpState.RTS) throw new CommandError('EINVAL', 'It gives attributes for INIT, RTR and RTS only.');
  const { sendPsn, timeout, retryCount, rnrRetryCount, initiatorDepth } = steps.RTS;
  const values = { sendPsn, retryCount, rnrRetryCount, initiatorDepth, timeout: id.ackTimeout ?? timeout };
  return QP_ATTRIBUTES.encode({ mask: Mask.RTS, state, ...values });
}
