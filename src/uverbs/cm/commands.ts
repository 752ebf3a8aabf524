// The commands of rdma/rdma_user_cm.h. librdmacm sends the four older ones that are left out only to a kernel without AF_IB.
import { RejectReason } from '../../wire/cm.js';
import { CommandError } from '../command-error.js';
import type { Caller } from '../device-file.js';
import { type Struct, struct } from '../struct.js';
import { CONNECTION_PARAMETERS, DATAGRAM_PARAMETERS, PortSpace } from './abi.js';
import { CmId, type IdOwner } from './cm-id.js';
import { Connection } from './connection.js';
import type { Exchange } from './exchange.js';
import { join, leave } from './multicast.js';
import { OPTIONS } from './options.js';
import { queryAddresses, queryGids, queryPath, queryQpAttributes } from './queries.js';
import { connect, listen } from './rendezvous.js';
import { readSocketAddress } from './socket-address.js';

export interface Invocation {
  readonly file: IdOwner;
  readonly caller: Caller;
  /** Writes as much of a response as the program has room for. */
  respond(bytes: Buffer): void;
}

export interface CmCommand<Request = { response?: bigint }> {
  /** The librdmacm call. */
  readonly name: string;
  readonly request: Struct<Request>;
  /** The least room for its response, which goes to the request's `response`. */
  readonly responseBytes?: number;
  run(request: Request, invocation: Invocation): void;
}

const command = <Request>(definition: CmCommand<Request>): CmCommand => definition as CmCommand;

const WORD = struct({ value: 'u32' });
const word = (value: number): Buffer => WORD.encode({ value });
const ABOUT_ID = { response: 'u64', id: 'u32' } as const;
const EVENT = struct({
  userId: 'u64',
  id: 'u32',
  type: 'u32',
  status: 'i32',
  parameters: DATAGRAM_PARAMETERS.size,
  reserved: 4,
  vendorOptions: 8,
});

const QUERIES = [queryAddresses, queryPath, queryGids];
const QP_TYPE_UD = 4;
const EVENT_COMM_EST = 4;
const VENDOR_OPTION_REASON = 35;
const JOIN_FLAGS = 2;

function idOf(file: IdOwner, handle: number): CmId {
  const id = file.device.ids.get(handle);
  if (id === undefined) throw new CommandError('ENOENT', 'The id was destroyed.');
  if (id.file !== file) throw new CommandError('EINVAL', "The id is another event channel's.");
  return id;
}

function exchangeOf({ exchange }: CmId): Exchange {
  if (exchange === undefined) throw new CommandError('EINVAL', 'No request has come or gone on this id.');
  return exchange;
}

/** By number. */
export const COMMANDS: Record<number, CmCommand> = {
  0: command({
    name: 'rdma_create_id',
    request: struct({ userId: 'u64', response: 'u64', portSpace: 'u16', qpType: 'u8' }),
    responseBytes: WORD.size,
    run({ userId, portSpace, qpType }, { file, respond }) {
      if (!Object.values<number>(PortSpace).includes(portSpace)) {
        throw new CommandError('EINVAL', `There is no port space 0x${portSpace.toString(16)}.`);
      }
      const isDatagram = portSpace === PortSpace.IB ? qpType === QP_TYPE_UD : portSpace !== PortSpace.TCP;
      respond(word(new CmId(file, userId, portSpace, isDatagram).handle));
    },
  }),
  1: command({
    name: 'rdma_destroy_id',
    request: struct(ABOUT_ID),
    responseBytes: WORD.size,
    run(request, { file, respond }) {
      const id = idOf(file, request.id);
      id.destroy();
      respond(word(id.eventsRead));
    },
  }),
  4: command({
    name: 'rdma_resolve_route',
    request: struct({ id: 'u32' }),
    run: ({ id }, { file }) => idOf(file, id).resolveRoute(),
  }),
  6: command({
    name: 'rdma_connect',
    request: struct({ parameters: CONNECTION_PARAMETERS, id: 'u32' }),
    run: ({ id, parameters }, { file }) => connect(idOf(file, id), parameters),
  }),
  7: command({
    name: 'rdma_listen',
    request: struct({ id: 'u32' }),
    run: ({ id }, { file }) => listen(idOf(file, id)),
  }),
  8: command({
    name: 'rdma_accept',
    request: struct({ userId: 'u64', parameters: CONNECTION_PARAMETERS, id: 'u32' }),
    run({ userId, parameters, id: handle }, { file }) {
      const id = idOf(file, handle);
      exchangeOf(id).accept(parameters);
      if (parameters.isValid) id.userId = userId;
    },
  }),
  9: command({
    name: 'rdma_reject',
    request: struct({ id: 'u32', length: 'u8', reason: 'u8', reserved: 2, privateData: 256 }),
    run({ id, length, reason, privateData }, { file }) {
      if (![0, RejectReason.CONSUMER, VENDOR_OPTION_REASON].includes(reason)) throw new CommandError('EINVAL');
      exchangeOf(idOf(file, id)).reject(privateData.subarray(0, length), reason || RejectReason.CONSUMER);
    },
  }),
  10: command({
    name: 'rdma_disconnect',
    request: struct({ id: 'u32' }),
    run({ id: handle }, { file }) {
      const { exchange, binding } = idOf(file, handle);
      // Programs that clean up call it on any id.
      if (exchange === undefined && binding === undefined) throw new CommandError('EINVAL');
      if (exchange instanceof Connection) exchange.disconnect();
    },
  }),
  11: command({
    name: 'rdma_init_qp_attr',
    request: struct({ ...ABOUT_ID, state: 'u32' }),
    responseBytes: 144,
    run: ({ id, state }, { file, respond }) => respond(queryQpAttributes(idOf(file, id), state)),
  }),
  12: command({
    name: 'rdma_get_cm_event',
    request: struct({ response: 'u64' }),
    responseBytes: EVENT.size - 12,
    run: (_, { file, respond }) =>
      file.events.take(({ id, child, membership, ...rest }) => {
        respond(EVENT.encode({ ...rest, userId: (membership ?? id).userId, id: (membership ?? child ?? id).handle }));
        // The library waits for as many acknowledgements when it destroys them.
        id.eventsRead++;
        if (membership) membership.eventsRead++;
      }),
  }),
  14: command({
    name: 'rdma_set_option',
    request: struct({ address: 'u64', id: 'u32', level: 'u32', name: 'u32', length: 'u32' }),
    run({ address, id: handle, level, name, length }, { file, caller }) {
      const id = idOf(file, handle);
      const option = OPTIONS[level]?.[name];
      if (option === undefined) throw new CommandError('ENOSYS', `There is no option ${name} at level ${level}.`);
      if (level === 0 ? length !== option.bytes : length < option.bytes) {
        throw new CommandError('EINVAL', `optlen is ${length}, and option ${name} takes ${option.bytes}.`);
      }
      option.set(id, caller.read(address, option.bytes));
    },
  }),
  15: command({
    name: 'rdma_notify',
    request: struct({ id: 'u32', event: 'u32' }),
    run({ id, event }, { file }) {
      const exchange = exchangeOf(idOf(file, id));
      if (event !== EVENT_COMM_EST || !(exchange instanceof Connection)) {
        throw new CommandError('EINVAL', 'It takes IBV_EVENT_COMM_EST, for a connection.');
      }
      exchange.noteTraffic();
    },
  }),
  17: command({
    name: 'rdma_leave_multicast',
    request: struct(ABOUT_ID),
    responseBytes: WORD.size,
    run({ id: handle }, { file, respond }) {
      const membership = file.device.memberships.get(handle);
      if (membership === undefined) throw new CommandError('ENOENT', 'The group was already left.');
      idOf(file, membership.id.handle);
      leave(membership);
      respond(word(membership.eventsRead));
    },
  }),
  18: command({
    name: 'rdma_migrate_id',
    request: struct({ ...ABOUT_ID, descriptor: 'i32' }),
    responseBytes: WORD.size,
    run({ id: handle, descriptor }, { file, caller, respond }) {
      const from = caller.fileAt(descriptor);
      if (from === undefined || !('ids' in from)) throw new CommandError('EINVAL', "The id's old channel is closed.");
      const id = idOf(from as unknown as IdOwner, handle);
      id.moveTo(file);
      respond(word(id.eventsRead));
    },
  }),
  19: command({
    name: 'A query of an rdma_cm_id',
    request: struct({ ...ABOUT_ID, option: 'u32' }),
    responseBytes: 8,
    run({ id, option }, { file, respond }) {
      const query = QUERIES[option];
      if (query === undefined) throw new CommandError('ENOSYS');
      respond(query(idOf(file, id)));
    },
  }),
  20: command({
    name: 'rdma_bind_addr',
    request: struct({ id: 'u32', size: 'u16', reserved: 2, address: 128 }),
    run: ({ id, size, address }, { file }) => idOf(file, id).bind(readSocketAddress(address, size)),
  }),
  21: command({
    name: 'rdma_resolve_addr',
    request: struct({ id: 'u32', timeoutMs: 'u32', fromSize: 'u16', toSize: 'u16', reserved: 4, from: 128, to: 128 }),
    run({ id, from, fromSize, to, toSize }, { file }) {
      const source = fromSize === 0 ? undefined : readSocketAddress(from, fromSize);
      idOf(file, id).resolveAddress(source, readSocketAddress(to, toSize));
    },
  }),
  22: command({
    name: 'rdma_join_multicast',
    request: struct({ response: 'u64', userId: 'u64', id: 'u32', size: 'u16', flags: 'u16', address: 128 }),
    responseBytes: WORD.size,
    run({ id, userId, address, size, flags }, { file, respond }) {
      if (flags >= JOIN_FLAGS) throw new CommandError('EINVAL', `join_flags is ${flags}.`);
      respond(word(join(idOf(file, id), readSocketAddress(address, size), userId)));
    },
  }),
};
