// ibv_modify_qp's attributes: which of them each step takes, as InfiniBand has it, and what they mean to the engine.
import { LIMITS } from '../../engine/limits.js';
import { Access } from '../../engine/rings/layout.js';
import type { DeviceInfo, QueuePairAttributes, QueuePairState, QueuePairType } from '../../verbs/index.js';
import { PATH_MTUS } from '../../verbs/queue-pair.js';
import { CommandError } from '../command-error.js';
import { type Fields, struct } from '../struct.js';
import { checkPort } from './device-commands.js';
import { checkRange } from './limits.js';
import { destinationOf } from './route.js';

export const DESTINATION = struct({
  gid: 16,
  flowLabel: 'u32',
  lid: 'u16',
  reserved: 'u16',
  sourceGidIndex: 'u8',
  hopLimit: 'u8',
  trafficClass: 'u8',
  serviceLevel: 'u8',
  pathBits: 'u8',
  rate: 'u8',
  isGlobal: 'u8',
  port: 'u8',
});

/** The end that ibv_modify_qp's request and ibv_query_qp's response share. Fields have the names of their mask bits. */
export const ATTRIBUTE_FIELDS = {
  QKEY: 'u32',
  RQ_PSN: 'u32',
  SQ_PSN: 'u32',
  DEST_QPN: 'u32',
  ACCESS_FLAGS: 'u32',
  PKEY_INDEX: 'u16',
  alternatePartition: 'u16',
  STATE: 'u8',
  CUR_STATE: 'u8',
  PATH_MTU: 'u8',
  PATH_MIG_STATE: 'u8',
  EN_SQD_ASYNC_NOTIFY: 'u8',
  MAX_QP_RD_ATOMIC: 'u8',
  MAX_DEST_RD_ATOMIC: 'u8',
  MIN_RNR_TIMER: 'u8',
  PORT: 'u8',
  TIMEOUT: 'u8',
  RETRY_CNT: 'u8',
  RNR_RETRY: 'u8',
  alternatePortAndTimeout: 2,
} as const;

export const MODIFICATION = struct({
  AV: DESTINATION,
  ALT_PATH: DESTINATION,
  handle: 'u32',
  mask: 'u32',
  ...ATTRIBUTE_FIELDS,
  reserved: 2,
});

/** `IBV_QP_*`, by bit. */
const NAMES = [
  'STATE',
  'CUR_STATE',
  'EN_SQD_ASYNC_NOTIFY',
  'ACCESS_FLAGS',
  'PKEY_INDEX',
  'PORT',
  'QKEY',
  'AV',
  'PATH_MTU',
  'TIMEOUT',
  'RETRY_CNT',
  'RNR_RETRY',
  'RQ_PSN',
  'MAX_QP_RD_ATOMIC',
  'ALT_PATH',
  'MIN_RNR_TIMER',
  'SQ_PSN',
  'MAX_DEST_RD_ATOMIC',
  'PATH_MIG_STATE',
  'CAP',
  'DEST_QPN',
] as const;

type Name = (typeof NAMES)[number];
export type GivenAttributes = Partial<Pick<Fields<typeof MODIFICATION>, Exclude<Name, 'CAP'>> & { CAP: undefined }>;

const RELIABLE_ONLY: Name[] = [
  'TIMEOUT',
  'RETRY_CNT',
  'RNR_RETRY',
  'MAX_QP_RD_ATOMIC',
  'MAX_DEST_RD_ATOMIC',
  'MIN_RNR_TIMER',
];
const CONNECTED_ONLY: Name[] = ['ACCESS_FLAGS', 'AV', 'PATH_MTU', 'DEST_QPN', 'RQ_PSN', 'ALT_PATH', 'PATH_MIG_STATE'];
const FOREIGN: Record<QueuePairType, Name[]> = {
  RC: ['QKEY'],
  UC: ['QKEY', ...RELIABLE_ONLY],
  UD: [...CONNECTED_ONLY, ...RELIABLE_ONLY],
};

const IN_INIT: Name[] = ['PKEY_INDEX', 'PORT', 'QKEY', 'ACCESS_FLAGS'];
const IN_RTS: Name[] = ['CUR_STATE', 'QKEY', 'ACCESS_FLAGS', 'ALT_PATH', 'PATH_MIG_STATE', 'MIN_RNR_TIMER'];

/** For all types together: each leaves out what is foreign to it. */
const STEPS: Partial<Record<`${QueuePairState} ${QueuePairState}`, { required?: Name[]; optional?: Name[] }>> = {
  'RESET INIT': { required: IN_INIT },
  'INIT INIT': { optional: IN_INIT },
  'INIT RTR': {
    required: ['AV', 'PATH_MTU', 'DEST_QPN', 'RQ_PSN', 'MAX_DEST_RD_ATOMIC', 'MIN_RNR_TIMER'],
    optional: ['PKEY_INDEX', 'QKEY', 'ACCESS_FLAGS', 'ALT_PATH'],
  },
  'RTR RTS': { required: ['SQ_PSN', 'TIMEOUT', 'RETRY_CNT', 'RNR_RETRY', 'MAX_QP_RD_ATOMIC'], optional: IN_RTS },
  'RTS RTS': { optional: IN_RTS },
  'RTS SQD': { optional: ['EN_SQD_ASYNC_NOTIFY'] },
  'SQD RTS': { optional: IN_RTS },
  'SQD SQD': { optional: [...IN_INIT, ...RELIABLE_ONLY, 'AV', 'ALT_PATH', 'PATH_MIG_STATE'] },
  'SQE RTS': { optional: ['CUR_STATE', 'QKEY', 'ACCESS_FLAGS'] },
};

const MASK_24 = 0xff_ffff;
const listed = (names: Name[]): string => names.map((name) => `IBV_QP_${name}`).join(', ');

export function givenAttributes(request: Fields<typeof MODIFICATION>): GivenAttributes {
  if (request.mask >>> NAMES.length !== 0)
    throw new CommandError('EOPNOTSUPP', `attr_mask 0x${request.mask.toString(16)} has unknown bits.`);
  const names = NAMES.filter((_, bit) => request.mask & (1 << bit));
  return Object.fromEntries(names.map((name) => [name, name === 'CAP' ? undefined : request[name]]));
}

export function checkStep(type: QueuePairType, from: QueuePairState, to: QueuePairState, given: GivenAttributes): void {
  const step = to === 'RESET' || (to === 'ERR' && from !== 'RESET') ? {} : STEPS[`${from} ${to}`];
  if (step === undefined)
    throw new CommandError('EINVAL', `A QP cannot go from ${from} to ${to}. The order is RESET, INIT, RTR, RTS.`);
  const own = (names: Name[] = []): Name[] => names.filter((name) => !FOREIGN[type].includes(name));
  const taken = ['STATE', ...own(step.required), ...own(step.optional)];
  const missing = own(step.required).filter((name) => !(name in given));
  const surplus = (Object.keys(given) as Name[]).filter((name) => !taken.includes(name));
  const faults = [
    ...(missing.length > 0 ? [`lacks ${listed(missing)}`] : []),
    ...(surplus.length > 0 ? [`must not have ${listed(surplus)}`] : []),
  ];
  if (faults.length > 0)
    throw new CommandError(
      'EINVAL',
      `From ${from} to ${to}, the attr_mask of this ${type} QP ${faults.join(', and ')}.`,
    );
}

/** Like Linux, it cuts counts and PSNs to their widths on the wire, and refuses only what it cannot cut. */
export function toEngineAttributes(given: GivenAttributes, info: DeviceInfo): QueuePairAttributes {
  const cut = (value: number | undefined, mask: number): number | undefined =>
    value === undefined ? undefined : value & mask;
  if (given.PORT !== undefined) checkPort(given.PORT);
  checkRange('pkey_index', given.PKEY_INDEX ?? 0, 0, 0);
  checkRange('path_mtu', given.PATH_MTU ?? 1, 1, PATH_MTUS.length);
  checkRange('timeout', given.TIMEOUT ?? 0, 0, 31);
  checkRange('dest_qp_num', given.DEST_QPN ?? 0, 0, MASK_24);
  checkRange('max_rd_atomic', given.MAX_QP_RD_ATOMIC ?? 0, 0, LIMITS.maxReadDepth);
  checkRange('max_dest_rd_atomic', given.MAX_DEST_RD_ATOMIC ?? 0, 0, LIMITS.maxReadDepth);
  const flags = given.ACCESS_FLAGS;
  return {
    access:
      flags === undefined
        ? undefined
        : {
            remoteRead: !!(flags & Access.REMOTE_READ),
            remoteWrite: !!(flags & Access.REMOTE_WRITE),
            remoteAtomic: !!(flags & Access.REMOTE_ATOMIC),
          },
    peerAddress: given.AV && destinationOf(given.AV, info),
    queueKey: given.QKEY,
    peerQpNumber: given.DEST_QPN,
    pathMtu: given.PATH_MTU === undefined ? undefined : PATH_MTUS[given.PATH_MTU - 1],
    receivePsn: cut(given.RQ_PSN, MASK_24),
    sendPsn: cut(given.SQ_PSN, MASK_24),
    responderResources: given.MAX_DEST_RD_ATOMIC,
    initiatorDepth: given.MAX_QP_RD_ATOMIC,
    minRnrTimer: cut(given.MIN_RNR_TIMER, 31),
    timeout: given.TIMEOUT,
    retryCount: cut(given.RETRY_CNT, 7),
    rnrRetryCount: cut(given.RNR_RETRY, 7),
  };
}
