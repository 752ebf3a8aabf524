// RDMA netlink's device queries (rdma/rdma_netlink.h), which libibverbs, librdmacm and `rdma link` make.
import { constants } from 'node:os';
import { interfaceIndex } from '../os/interface-index.js';
import type { DeviceInfo } from '../verbs/index.js';
import { CommandError, type Errno } from './command-error.js';
import { DEVICE, guidBytes, NODES } from './device-tree.js';
import { struct } from './struct.js';

const HEADER = struct({ length: 'u32', type: 'u16', flags: 'u16', sequence: 'u32', port: 'u32' });
const ATTRIBUTE = struct({ length: 'u16', type: 'u16' });
const ERROR = struct({ errno: 'i32', request: HEADER });
const Type = { ERROR: 2, DONE: 3 } as const;
const Flag = { MULTI: 2, ACK: 4, DUMP: 0x300 } as const;
const NLDEV = 5 << 10;
const Query = { DEVICE: NLDEV + 1, PORT: NLDEV + 5, SYSTEM: NLDEV + 6, NODE: NLDEV + 15 } as const;
const Attribute = {
  DEV_INDEX: 1,
  DEV_NAME: 2,
  PORT_INDEX: 3,
  FW_VERSION: 5,
  NODE_GUID: 6,
  SYS_IMAGE_GUID: 7,
  PORT_STATE: 12,
  PORT_PHYS_STATE: 13,
  DEV_NODE_TYPE: 14,
  NDEV_INDEX: 50,
  NDEV_NAME: 51,
  NETNS_MODE: 66,
  DEV_PROTOCOL: 67,
  CHARDEV_TYPE: 69,
  CHARDEV_NAME: 70,
  CHARDEV_ABI: 71,
  CHARDEV: 72,
  UVERBS_DRIVER_ID: 73,
  COPY_ON_FORK: 93,
} as const;
const DRIVER_RXE = 14;

type Attributes = Partial<Record<keyof typeof Attribute, Buffer>>;

const u8 = (value: number): Buffer => Buffer.of(value);
const u32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string): Buffer => Buffer.from(`${value}\0`);
const aligned = (length: number): number => (length + 3) & ~3;

function findAttribute(message: Buffer, wanted: number): Buffer | undefined {
  for (let at = HEADER.size; at + ATTRIBUTE.size <= message.length; ) {
    const { length, type } = ATTRIBUTE.read(message, at);
    if (length < ATTRIBUTE.size) break;
    if (type === wanted) return message.subarray(at + ATTRIBUTE.size, at + length);
    at += aligned(length);
  }
  return undefined;
}

function encodeAttributes(attributes: Attributes): Buffer {
  const parts = Object.entries(attributes).map(([name, value]) => {
    const length = ATTRIBUTE.size + value.length;
    const header = ATTRIBUTE.encode({ length, type: Attribute[name as keyof typeof Attribute] });
    return Buffer.concat([header, value], aligned(length));
  });
  return Buffer.concat(parts);
}

function describeInterface(info: DeviceInfo): Attributes {
  const name = info.ports[0]!.interface;
  return { NDEV_INDEX: u32(interfaceIndex(name)), NDEV_NAME: text(name) };
}

function describe(query: number, message: Buffer, info: DeviceInfo): Attributes | Errno {
  const asksForAnother = (type: number, ours: number): boolean =>
    findAttribute(message, type)?.equals(u32(ours)) === false;
  if (asksForAnother(Attribute.DEV_INDEX, DEVICE.index) || asksForAnother(Attribute.PORT_INDEX, DEVICE.port))
    return 'EINVAL';
  // For a device, PORT_INDEX is the number of ports.
  const identity = { DEV_INDEX: u32(DEVICE.index), DEV_NAME: text(DEVICE.name), PORT_INDEX: u32(DEVICE.port) };
  const guid = guidBytes(info).reverse();
  switch (query) {
    case Query.DEVICE:
      return {
        ...identity,
        FW_VERSION: text(DEVICE.firmware),
        NODE_GUID: guid,
        SYS_IMAGE_GUID: guid,
        DEV_NODE_TYPE: u8(1),
        DEV_PROTOCOL: text('roce'),
      };
    case Query.PORT:
      return { ...identity, PORT_STATE: u8(4), PORT_PHYS_STATE: u8(5), ...describeInterface(info) };
    case Query.SYSTEM:
      // A region follows its process's addresses, so a fork needs no care.
      return { NETNS_MODE: u8(1), COPY_ON_FORK: u8(1) };
    case Query.NODE: {
      const wanted = findAttribute(message, Attribute.CHARDEV_TYPE);
      const node = Object.entries(NODES).find(([type]) => wanted?.equals(text(type)))?.[1];
      if (node === undefined) return 'ENOENT';
      return {
        CHARDEV: u64((node.major << 8) | node.minor),
        CHARDEV_ABI: u64(node.abi),
        CHARDEV_NAME: text(node.name),
        ...(node === NODES.uverbs && { UVERBS_DRIVER_ID: u32(DRIVER_RXE) }),
      };
    }
    default:
      return 'EOPNOTSUPP';
  }
}

/** The messages that answer one request, as one datagram. */
export function answerNetlink(message: Buffer, info: DeviceInfo): Buffer {
  if (message.length < HEADER.size) throw new CommandError('EINVAL');
  const request = HEADER.read(message);
  const part = (type: number, flags: number, body: Buffer): Buffer =>
    Buffer.concat([
      HEADER.encode({ length: HEADER.size + body.length, type, flags, sequence: request.sequence }),
      body,
    ]);
  const status = (errno: number): Buffer => part(Type.ERROR, 0, ERROR.encode({ errno, request }));

  const answer = describe(request.type, message, info);
  if (typeof answer === 'string') return status(-constants.errno[answer]);
  const body = encodeAttributes(answer);
  if ((request.flags & Flag.DUMP) === Flag.DUMP) {
    return Buffer.concat([part(request.type, Flag.MULTI, body), part(Type.DONE, Flag.MULTI, u32(0))]);
  }
  return Buffer.concat([part(request.type, 0, body), ...(request.flags & Flag.ACK ? [status(0)] : [])]);
}
